"""`conversations.jsonl`: the messages of each answered model call, as they were sent.

The trace cannot tell them, since a compaction or an agent program rewrites a conversation. Each
line holds only what is new since an earlier one, so the file grows as the trace does.
"""

from __future__ import annotations

import base64
import hashlib
import re
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from harness.base.secrets import Redactor
from harness.base.stored import Versioned
from harness.records.events import ModelReply
from harness.records.record import SHOWN

CONVERSATIONS_FILE = "conversations.jsonl"
Json = dict[str, Any]
_DATA_URL = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_OPEN_CONVERSATIONS = 16


class Call(Versioned):
    """Its conversation is the first `keeps` messages of that of line `follows`, then `messages`."""

    role: str
    turn: int
    follows: int | None = None
    """Lines count from 0."""
    keeps: int = 0
    messages: list[Json]
    """The last is the reply. A picture's `url` is its file in the run folder."""
    tools: list[Json] | None = None
    """None where they are those of `follows`."""
    faulty: bool = False
    """Whether the reply was cut off, or had a call that could not be read."""


@dataclass(frozen=True, eq=False)
class _Open:
    line: int
    role: str
    messages: list[Json]
    tools: list[Json]


class ConversationLog:
    """Safe to share between threads."""

    def __init__(self, run_dir: Path, redactor: Redactor) -> None:
        self._run_dir, self._redactor = run_dir, redactor
        self._open: deque[_Open] = deque(maxlen=_OPEN_CONVERSATIONS)
        self._lines = 0
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()

    def add(
        self,
        sent: Sequence[Json],
        tools: Sequence[Mapping[str, Any]] | None,
        reply: ModelReply,
        turn: int,
        faulty: bool,
    ) -> None:
        messages, offered = [*sent, dict(reply.message or {})], [*map(dict, tools or ())]
        with self._lock:
            alike = (o for o in reversed(self._open) if (o.role, o.tools) == (reply.role, offered))
            shared = {one: _shared(one.messages, sent) for one in alike}
            earlier = max(shared, key=shared.__getitem__, default=None)
            keeps = shared[earlier] if earlier else 0
            call = Call(
                role=reply.role,
                turn=turn,
                follows=earlier and earlier.line,
                keeps=keeps,
                messages=[self._without_pictures(message) for message in messages[keeps:]],
                tools=None if earlier else offered,
                faulty=faulty,
            )
            self._file = self._file or (self._run_dir / CONVERSATIONS_FILE).open("ab")
            self._file.write(self._redactor.json(call).encode() + b"\n")
            self._file.flush()
            if earlier and keeps == len(earlier.messages):
                self._open.remove(earlier)
            self._open.append(_Open(self._lines, reply.role, messages, offered))
            self._lines += 1

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # `add` has already raised for what could not be written
                self._file.close()

    def _without_pictures(self, message: Json) -> Json:
        if not isinstance(parts := message.get("content"), list):
            return message
        return message | {"content": [self._filed(part) for part in parts]}

    def _filed(self, part: Json) -> Json:
        url = part.get("image_url", {}).get("url", "")
        if not (start := _DATA_URL.match(url)):
            return part
        try:
            content = base64.b64decode(url[start.end() :])
        except ValueError:  # a program sent it
            return part
        name = f"{SHOWN}/{hashlib.sha256(content).hexdigest()[:16]}.{start[1]}"
        (self._run_dir / SHOWN).mkdir(exist_ok=True)
        (self._run_dir / name).write_bytes(content)
        return part | {"image_url": part["image_url"] | {"url": name}}


def _shared(old: list[Json], new: Sequence[Json]) -> int:
    """How many messages both begin with."""
    if new[: len(old)] == old:
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next((number for number, (a, b) in pairs if a != b), min(len(old), len(new)))
