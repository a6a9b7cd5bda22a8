"""What the relay needs of each provider's protocol."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.models.reply import ChatMessage, Reply

Json = dict[str, Any]
NO_OUTPUT = "(no output)"


class BadRequest(Exception):
    """The program is told this, with status 400, and may mend its request."""

    code = "invalid_request"


class TooLong(BadRequest):
    code = "context_length_exceeded"


class Unsupported(BadRequest):
    """Leaving this out would change the experiment, so the run ends without a score."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The relay cannot pass on {what}. Turn it off in the program's settings.")


@dataclass(frozen=True)
class Question:
    """A program's request, in OpenAI's chat format."""

    messages: list[ChatMessage]
    tools: list[Json]
    parameters: Json
    failed: Mapping[str, bool] = field(default_factory=dict)
    """By call, whether its result is flagged as an error, where the protocol says."""
    aside: bool = False
    """Whether the program marked it as its own housekeeping."""
    offered: Mapping[str, Json] = field(default_factory=dict)
    """By function, the tool as the program knows it, where that is not a plain function."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    """For its reply. Clients check that all events of a stream have the same."""


@dataclass(frozen=True)
class Protocol:
    read: Callable[[Json], Question]
    write: Callable[[Reply, Question], Json]
    stream: Callable[[Json], Iterator[Json]]
    """A written reply as server-sent events. They all come at once, when the reply is whole."""
    keep_alive: Callable[[Question], Json]
    """An event that says nothing. Some clients do not count a comment as a sign of life."""
    failure: Callable[[Json, Question], Json]
    """An error as the event that ends a stream."""


def picked(body: Mapping[str, Any], *names: str, **renamed: str) -> Json:
    """Only named fields are passed on: any other could be one of litellm's, such as an address."""
    wanted = {**{name: name for name in names}, **renamed}
    return {ours: body[theirs] for ours, theirs in wanted.items() if body.get(theirs) is not None}


def refuse_others(body: Mapping[str, Any], *known: str) -> None:
    """`known` are the fields that are passed on, and those that cannot change a reply."""
    for name, value in body.items():
        if value and name not in known:
            raise Unsupported(f"the parameter {name[:80]!r}")


def function(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = parameters or {"type": "object", "properties": {}}
    described = {"name": name, "description": description or "", "parameters": schema}
    return {"type": "function", "function": described}


def forced(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def json_format(schema: Json, name: str = "reply") -> Json:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    called = {"name": name, "arguments": arguments}
    return {"id": str(call_id), "type": "function", "function": called}


def tool_result(call_id: str, parts: list[Json]) -> list[ChatMessage]:
    """Most providers take a picture only from the user, so it follows the result."""
    result = {"role": "tool", "tool_call_id": call_id, "content": text_of(parts) or NO_OUTPUT}
    shown = [part for part in parts if "text" not in part]
    return [result, {"role": "user", "content": shown}] if shown else [result]


def say(messages: list[ChatMessage], role: str, parts: Iterable[Json]) -> None:
    """Add a message. Many providers take instructions only at the start, and as one message."""
    said = [part for part in parts if part.get("text") != ""]
    if not said:
        return
    if role in ("system", "developer") and all(m["role"] == "system" for m in messages):
        texts = [*(message["content"] for message in messages), text_of(said)]
        messages[:] = [{"role": "system", "content": "\n\n".join(texts)}]
    else:
        content = text_of(said) if all("text" in part for part in said) else said
        messages.append(
            {"role": "assistant" if role == "assistant" else "user", "content": content}
        )


def text_part(text: str) -> Json:
    return {"type": "text", "text": str(text)}


def data_part(url: str) -> Json:
    """A link would be fetched by the host or the provider, past the sandbox's network rules."""
    if url.startswith("data:image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if url.startswith("data:application/pdf;"):
        return {"type": "file", "file": {"filename": "file.pdf", "file_data": url}}
    raise Unsupported("a link, or a file that is neither an image nor a PDF")


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if "text" in part)
    return "" if content is None else str(content)
