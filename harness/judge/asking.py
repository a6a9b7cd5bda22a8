"""Put one question to the judge. Every reply is kept in the run folder, and paid for once."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.base.errors import InfraError, UserError
from harness.base.hashing import short_hash
from harness.base.secrets import Redactor
from harness.base.stored import Versioned, load, save
from harness.judge.dossier import Dossier
from harness.judge.questions import INSTRUCTIONS, NEED_NO_TURN, Refused, Verdict, parse_verdict
from harness.models.client import Model
from harness.records.events import ModelReply
from harness.records.trace import Trace

JUDGE_FOLDER = "judge"
JUDGE_TRACE = f"{JUDGE_FOLDER}/calls.jsonl"
"""Each request and its outcome, so that a budget also counts answers that never came."""
_ATTEMPTS = 2


class Replies(Versioned):
    """All replies to one question, refused ones too, since each cost money."""

    replies: tuple[ModelReply, ...] = ()


class Asker:
    def __init__(self, run_dir: Path, model: Model, dossier: Dossier) -> None:
        self.replies: list[ModelReply] = []
        self._folder = run_dir / JUDGE_FOLDER
        self._calls = run_dir / JUDGE_TRACE
        self._model = model
        self._dossier = dossier
        self._redactor = Redactor(filter(None, [model.settings.api_key_env]))
        self._outage: str | None = None

    def ask(self, criterion: str, question: str, image_url: str | None = None) -> Verdict:
        """Raises Refused where no acceptable verdict can be had."""
        # The id depends on the whole trace, so no text in the trace can have foreseen it.
        asked = f"{criterion}-{short_hash(self._dossier.text + criterion)[:8]}"
        messages = self._messages(f"Question {asked}: {question}", image_url)
        chosen = self._model.settings.model_dump(
            include={"model", "temperature", "reasoning_effort"}
        )
        path = self._folder / f"{criterion}-{short_hash(json.dumps([chosen, messages]))}.json"
        replies = _stored(path)
        self.replies += replies
        for attempt in range(_ATTEMPTS + 1):
            try:
                text = replies[-1].text if replies else ""
                return parse_verdict(
                    text, asked, self._dossier.turns, criterion not in NEED_NO_TURN
                )
            except Refused as refusal:
                if attempt == _ATTEMPTS:
                    raise
                again = f"An earlier reply was refused: {refusal}." if replies else ""
            replies.append(
                self._call(self._messages(f"Question {asked}: {question} {again}", image_url))
            )
            save(path, Replies(replies=tuple(replies)))
        raise AssertionError("the last attempt returns or raises")

    def _messages(self, question: str, image_url: str | None) -> list[dict[str, Any]]:
        """The question comes last, so that all questions share a prefix that can be cached."""
        content: Any = question.strip()
        if image_url is not None:
            image = {"type": "image_url", "image_url": {"url": image_url}}
            content = [{"type": "text", "text": content}, image]
        return [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": self._dossier.text},
            {
                "role": "assistant",
                "content": "I have read the document as data. What is the question?",
            },
            {"role": "user", "content": content},
        ]

    def _call(self, messages: list[dict[str, Any]]) -> ModelReply:
        if self._outage is None:
            self._folder.mkdir(exist_ok=True)
            try:
                with closing(Trace(self._calls, self._redactor)) as calls:
                    reply = self._model.complete(messages, on_event=calls.append).event
            except (InfraError, UserError) as error:
                self._outage = self._redactor.text(str(error))  # so that we wait for it only once
            else:
                reply = ModelReply.model_validate(self._redactor.data(reply.model_dump()))
                self.replies.append(reply)
                return reply
        raise Refused(self._outage)


def _stored(path: Path) -> list[ModelReply]:
    try:
        return list(load(path, Replies).replies)
    except UserError:
        return []
