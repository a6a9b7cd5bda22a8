"""Runs as JSONL for fine-tuning: in OpenAI's form, or as TRL's prompts and completions."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TextIO

from harness.agents.relay.asking import ASIDE_ROLE
from harness.atif.conversations import Conversation, conversations_of
from harness.base.errors import UserError
from harness.records.conversations import Json
from harness.records.record import SHOWN
from harness.records.result import Result
from harness.report.folder import MAX_PICTURE_BYTES, inside, read_record, read_result

CHAT_FILE, SOURCES_FILE, IMAGES = "chat.jsonl", "chat.sources.jsonl", "images"
_OF_THE_SOURCE = {"task", "tier", "name", "model", "scores", "scripted", "synthetic"}


@dataclass(frozen=True)
class Wanted:
    """Where `stages` or `roles` is empty, all are wanted."""

    stages: Sequence[str] = ()
    roles: Sequence[str] = ()
    trl: bool = False


class ChatFile:
    """Services refuse keys of ours, so where each line comes from is in a second file."""

    def __init__(self, out: Path, lines: TextIO, sources: TextIO, wanted: Wanted) -> None:
        self._out, self._lines, self._sources, self._wanted = out, lines, sources, wanted
        self.count = self.scripted = 0

    def add(self, folder: Path) -> None:
        """Raises UserError, and adds nothing, for a run that may not or cannot be exported."""
        record, result = read_record(folder), read_result(folder)
        if record.task.restricted or result.restricted:
            raise UserError("Its task is restricted.")
        if result.scores is None or result.status == "violation":
            raise UserError(f"Its status is {result.status}.")
        try:
            made = [
                (conversation.role, json.dumps(line))
                for conversation in conversations_of(folder, record)
                for line in self._lines_of(conversation, result, folder)
            ]
        except (LookupError, TypeError, AttributeError):
            raise UserError("Its conversation is damaged. Copy the run again.") from None
        source = {"run": str(folder), **result.model_dump(mode="json", include=_OF_THE_SOURCE)}
        for role, line in made:
            print(line, file=self._lines)
            print(json.dumps(source | {"role": role}), file=self._sources)
        self.count += len(made)
        self.scripted += len(made) * result.scripted

    def _lines_of(self, said: Conversation, result: Result, folder: Path) -> Iterator[Json]:
        wanted = self._wanted
        if said.role not in wanted.roles if wanted.roles else said.role == ASIDE_ROLE:
            return
        turns = {action.turn for action in result.actions if action.stage in wanted.stages}
        trained = {at for at, turn in said.turns.items() if turn in turns or not wanted.stages}
        if trained and wanted.trl:
            yield from self._for_trl(said, trained, folder)
        elif trained:
            messages = [_inlined(_plain(m), folder) for m in said.messages[: max(trained) + 1]]
            for at, message in enumerate(messages):
                if message["role"] == "assistant" and at not in trained:
                    message["weight"] = 0
            yield {"messages": messages} | ({"tools": said.tools} if said.tools else {})

    def _for_trl(self, said: Conversation, trained: set[int], folder: Path) -> Iterator[Json]:
        """TRL has no weights, so each unbroken row of trained replies is one completion."""
        replies = (at for at, m in enumerate(said.messages) if m["role"] == "assistant")
        for row in (list(row) for wanted, row in groupby(replies, trained.__contains__) if wanted):
            images: list[str] = []
            messages = [self._templated(m, folder, images) for m in said.messages[: row[-1] + 1]]
            line = {"prompt": messages[: row[0]], "completion": messages[row[0] :]}
            # As text, since a table would give every tool the arguments of all the others.
            yield line | {"tools": json.dumps(said.tools), "image_files": images}

    def _templated(self, given: Json, folder: Path, images: list[str]) -> Json:
        """As chat templates take it. They would quote arguments that are text a second time."""
        message = _plain(given)
        message["content"] = message["content"] or ""
        if given.get("reasoning_content", "").strip():
            message["reasoning_content"] = given["reasoning_content"]
        for call in message.get("tool_calls", ()):
            with suppress(ValueError):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        for part in message["content"] if isinstance(message["content"], list) else ():
            if "image_url" in part:
                content, kind = _picture(folder, part.pop("image_url")["url"])
                file = self._out / IMAGES / f"{hashlib.sha256(content).hexdigest()[:16]}.{kind}"
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(content)
                images.append(str(file))
                part["type"] = "image"
        return message


@contextmanager
def chat_file(out: Path, wanted: Wanted) -> Iterator[ChatFile]:
    """An earlier export stays as it was, unless this one is whole and has a line."""
    out.mkdir(parents=True, exist_ok=True)
    drafts = [out / f".{name}.draft" for name in (CHAT_FILE, SOURCES_FILE)]
    try:
        with drafts[0].open("w") as lines, drafts[1].open("w") as sources:
            yield (file := ChatFile(out, lines, sources, wanted))
        for draft, name in zip(drafts, (CHAT_FILE, SOURCES_FILE), strict=True):
            if file.count:
                draft.replace(out / name)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def _plain(message: Json) -> Json:
    """A copy, without what only one provider knows, such as signatures and marks for a cache."""
    content = message.get("content")
    if isinstance(content, list):
        content = [{key: part[key] for key in ("type", part["type"])} for part in content]
        if all(part["type"] == "text" for part in content):
            content = "\n\n".join(part["text"] for part in content)
    plain = {"role": message["role"], "content": content}
    if "tool_call_id" in message:
        plain["tool_call_id"] = message["tool_call_id"]
    for call in message.get("tool_calls") or ():
        function = {key: call["function"][key] for key in ("name", "arguments")}
        entry = {"id": call["id"], "type": "function", "function": function}
        plain.setdefault("tool_calls", []).append(entry)
    return plain


def _inlined(message: Json, folder: Path) -> Json:
    for part in message["content"] if isinstance(message["content"], list) else ():
        if "image_url" in part:
            content, kind = _picture(folder, part["image_url"]["url"])
            url = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
            part["image_url"] = part["image_url"] | {"url": url}
    return message


def _picture(folder: Path, name: str) -> tuple[bytes, str]:
    """Its content and its format."""
    kind = name.rpartition(".")[2]
    if not (name.startswith(f"{SHOWN}/") and kind.isalpha()):
        raise UserError("It showed a picture that it did not keep.")
    return inside(folder, name, MAX_PICTURE_BYTES).read_bytes(), kind
