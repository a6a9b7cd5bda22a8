"""The messages that a model is sent. They only grow, so that a prompt cache can hold them,
until the context is full; then whole turns are dropped, so that no call loses its result."""

from __future__ import annotations

from collections import deque
from typing import Any

from harness.models.dialects import ChatMessage, without_reasoning

_IMAGE_TOKENS = 30_000  # the most that a provider is known to count for 1024 × 1024 pixels
_USUAL_IMAGE_TOKENS = 1_500
_BYTES_PER_TOKEN = 3
_MESSAGE_OVERHEAD_BYTES = 50
_RECALLED_ACTIONS = 20
_SHORTENED_CHARACTERS = 1000


def shortened(text: str, characters: int) -> str:
    if len(text) <= characters + 100:
        return text
    half, dropped = characters // 2, len(text) - characters
    return f"{text[:half]}\n[{dropped:,} characters left out]\n{text[-half:]}"


class History:
    """Adding a message takes the same time however many there are."""

    def __init__(self, system: str, binds_reasoning: bool = False) -> None:
        self._binds_reasoning = binds_reasoning
        self.messages: list[ChatMessage] = []
        self._starts: list[int] = []
        """Where each turn begins, which is at a reply."""
        self._recaps: list[list[str]] = []
        self._recalled: deque[str] = deque(maxlen=_RECALLED_ACTIONS)
        self._opening: str | None = None
        self._instruction: tuple[int, str] | None = None
        """The latest thing said after the opening, and in which of the remaining turns."""
        self._counted = self._bytes = self._images = 0
        if system:
            self.add({"role": "system", "content": system})

    @property
    def max_tokens(self) -> int:
        return self._counted + self._bytes + self._images * _IMAGE_TOKENS

    @property
    def likely_tokens(self) -> int:
        return self._counted + self._bytes // _BYTES_PER_TOKEN + self._images * _USUAL_IMAGE_TOKENS

    def add(self, message: ChatMessage) -> None:
        if message["role"] == "assistant":
            self._starts.append(len(self.messages))
            self._recaps.append([])
        self.messages.append(message)
        self._measure(message)

    def say(self, text: str, *, lasting: bool = False) -> None:
        """Joins the last message if that is the user's too: some models need roles to alternate.

        The latest `lasting` text is repeated once its turn has been dropped.
        """
        if lasting and (self._starts or self._opening):
            self._instruction = (len(self._starts), text)
        last = self.messages[-1] if self.messages else {}
        if last.get("role") != "user":
            self.add({"role": "user", "content": text})
            return
        said = last["content"]
        joined = f"{said}\n\n{text}" if isinstance(said, str) else [*said, _text(text)]
        self.messages[-1] = {**last, "content": joined}
        self._bytes += len(text.encode()) + 2

    def show(self, caption: str, image_url: str) -> None:
        """As the user, since several providers drop an image in a tool's result."""
        self.say(caption)
        said = self.messages[-1]["content"]
        parts = [_text(said)] if isinstance(said, str) else said
        image = {"type": "image_url", "image_url": {"url": image_url}}
        self.messages[-1] = {"role": "user", "content": [*parts, image]}
        self._images += 1

    def recap(self, line: str) -> None:
        """What to recall of the current turn once it has been dropped."""
        self._recaps[-1].append(line)

    def counted(self, tokens: int) -> None:
        """The provider's own count of everything so far."""
        self._counted, self._bytes, self._images = tokens, 0, 0

    def compact(self, *, gently: bool = False) -> int:
        """Make the messages shorter, and return how many turns that touched: 0 if none is left.

        `gently` keeps the last turn, which holds what the model is about to read.
        """
        if len(self._starts) > 1:
            touched = self._drop(len(self._starts) // 2)
        elif self._starts and not gently:
            touched = self._shorten_results() or self._drop(1)
        else:
            return 0
        self.counted(0)
        for message in self.messages:
            self._measure(message)
        return touched

    def _drop(self, turns: int) -> int:
        first = self._starts[0]
        end = self._starts[turns] if turns < len(self._starts) else len(self.messages)
        del self.messages[first:end]
        if self._binds_reasoning:
            self.messages[first:] = map(without_reasoning, self.messages[first:])
        self._starts = [start - (end - first) for start in self._starts[turns:]]
        self._recalled.extend(line for recap in self._recaps[:turns] for line in recap)
        del self._recaps[:turns]
        self._opening = self._opening or str(self.messages[first - 1]["content"])
        note = ["[Earlier turns were dropped to fit your context. Their files are kept.]"]
        note += ["Their last actions:", *self._recalled] if self._recalled else []
        if self._instruction is not None:
            self._instruction = (self._instruction[0] - turns, self._instruction[1])
            if self._instruction[0] <= 0:
                told = shortened(self._instruction[1], 2 * _SHORTENED_CHARACTERS)
                note += [f"You were last told: {told}"]
        content = self._opening + "\n\n" + "\n".join(note)
        self.messages[first - 1] = {"role": "user", "content": content}
        return turns

    def _shorten_results(self) -> int:
        start, changed = self._starts[-1] + 1, False
        for index, message in enumerate(self.messages[start:], start):
            content = message["content"]
            if not isinstance(content, str):
                content = "\n".join(part.get("text", "[image left out]") for part in content)
            content = shortened(content, _SHORTENED_CHARACTERS)
            changed = changed or content != message["content"]
            self.messages[index] = {**message, "content": content}
        return int(changed)

    def _measure(self, message: ChatMessage) -> None:
        content = message.get("content") or ""
        parts = [_text(content)] if isinstance(content, str) else content
        texts = [part.get("text", "") for part in parts] + [message.get("reasoning_content") or ""]
        texts += [call["function"]["arguments"] for call in message.get("tool_calls", ())]
        self._bytes += _MESSAGE_OVERHEAD_BYTES + sum(len(text.encode()) for text in texts)
        self._images += sum("image_url" in part for part in parts)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
