"""The events of a trace. Each is one line of `trace.jsonl`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from harness.base.stored import Stored, Versioned
from tracks.core.base import OutputCheck
from tracks.core.facts import Facts

Evidence = Literal["events", "inferred"]
Status = Literal[
    "submitted",
    "stopped",
    "turn_limit",
    "time_limit",
    "cost_limit",
    "agent_error",
    "violation",
    "infra_error",
]


RELAY_ROLE = "relay"
"""Its messages are warnings of the result."""
FORECAST_ROLE = "forecast"
"""It speaks after the run has ended."""


class Snapshot(Stored):
    """A plan, a figure or a script, as it stood when the action ended. Only changes are stored."""

    path: str
    sha256: str
    text: str | None = None
    file: str | None = None
    """For a figure: its copy, relative to the run folder."""
    picture: Literal["drawn", "blank", "unreadable"] | None = None
    late: bool = False
    """Whether the same action had written half of its cases' files before it."""


class Observation(Stored):
    """Paths start with `data/`, `models/`, `workspace/`, `tmp/`, `home/` or `cache/`."""

    evidence: Evidence = "events"
    """Where it is `inferred`, `read` is empty or partial, and `written` is a difference."""
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    checks: dict[str, OutputCheck] = {}
    """By path, for each case-named result that changed."""
    snapshots: tuple[Snapshot, ...] = ()
    read_back: tuple[str, ...] = ()
    """Read after this same action wrote them. `read` holds only what came before a write."""
    removed: tuple[str, ...] = ()
    """Files, and folders with all that they held."""
    copies: tuple[str, ...] = ()
    """Written files that have the very bytes of one of their case's inputs."""
    installed: tuple[str, ...] = ()
    """Python distributions that appeared."""
    facts: dict[str, Facts] = {}
    """By path, for some of the inputs that were read and of the cases' files that were written."""


class BaseEvent(Versioned):
    """The trace fills in `seq`, `time` and `turn`."""

    seq: int = 0
    time: float = 0.0
    """Seconds since the Unix epoch."""
    turn: int = 0
    """From 1. What precedes the first turn has 0."""
    action: int | None = None
    """The number of the tool call that the event belongs to, from 1."""


class Message(BaseEvent):
    """Text that the harness or an agent design put before a model."""

    type: Literal["message"] = "message"
    role: str = "agent"
    kind: Literal["brief", "system", "nudge", "note", "hint"] = "note"
    text: str


class ModelRequest(BaseEvent):
    """Written before each attempt, so that one whose answer never came is still bounded."""

    type: Literal["model_request"] = "model_request"
    role: str = "agent"
    max_cost_usd: float | None = None
    call: str | None = None
    """In a run without a sandbox: a hash of the request, which its failures and its reply share."""


class ModelFailure(BaseEvent):
    """An attempt that gave no usable answer."""

    type: Literal["model_failure"] = "model_failure"
    role: str = "agent"
    cause: str
    wait_seconds: float = 0.0
    maybe_billed: bool = False
    call: str | None = None


class ModelReply(BaseEvent):
    type: Literal["model_reply"] = "model_reply"
    role: str = "agent"
    model: str
    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    input_tokens: int = 0
    """Cached tokens are among them."""
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0.0
    message: dict[str, Any] | None = None
    """The whole reply in OpenAI's chat format, as it is sent back. The first release kept none."""
    returned: dict[str, Any] = {}
    """What `logprobs` and `extra_body` brought back, by the provider's own keys."""
    replayed: bool = False
    """In a fork: read from the parent's trace. Its tokens and cost were the parent's."""
    call: str | None = None
    reused: bool = False
    """Paid for before the run was resumed. It is part of the run's cost, but no new spending."""


class Answered(BaseEvent):
    """A method is done with a question."""

    type: Literal["answered"] = "answered"
    case: str
    chosen: str | None = None
    """What its reply commits to."""
    refusal: str | None = None
    """Why the provider would not take it."""


class Compaction(BaseEvent):
    """Whole turns were shortened in a model's context. The trace keeps them."""

    type: Literal["compaction"] = "compaction"
    role: str = "agent"
    turns: int


class OriginalCall(Stored):
    tool: str
    arguments: dict[str, Any] = {}


class ToolCall(BaseEvent):
    type: Literal["tool_call"] = "tool_call"
    role: str = "agent"
    call_id: str = ""
    tool: str
    arguments: dict[str, Any] = {}
    """`language` and `code` for `execute_code`; `path` for `view_image`."""
    raw_arguments: str | None = None
    """What the model sent, where that was not a JSON object."""
    given: bool = False
    """Played by `baseline` before `--start-at`, and so not the agent's own."""
    original: tuple[OriginalCall, ...] = ()
    """What another agent called, where that has been said in our tools."""


class HostUse(Stored):
    host: str
    port: int
    outcome: Literal["allowed", "refused", "unreachable"]
    bytes_received: int = 0


class ToolResult(BaseEvent):
    """A program's command that outlives its first result gets another, which replaces it."""

    type: Literal["tool_result"] = "tool_result"
    exit_code: int | None = None
    """None where no command ran."""
    stdout: str = ""
    stderr: str = ""
    error: str | None = None
    """Why the call was refused: an unknown tool, bad arguments, no such image."""
    seconds: float = 0.0
    ended_by: Literal["timeout", "memory", "pids", "workspace", "sandbox_restart"] | None = None
    background: tuple[int, ...] = ()
    """The actions, this one included, that still have a live process."""
    busy: tuple[int, ...] | None = None
    """The earlier actions whose processes read or wrote since the last result; None if unknown."""
    hosts: tuple[HostUse, ...] = ()
    image: str | None = None
    """The PNG file that `view_image` showed, relative to the run folder."""
    differs: str | None = None
    """In a fork: how this is not what the parent's trace holds."""


class Observed(BaseEvent):
    """Follows each tool result. One more, of no action, holds what happened after the last."""

    type: Literal["observed"] = "observed"
    observation: Observation


class RunEnded(BaseEvent):
    type: Literal["run_ended"] = "run_ended"
    status: Status
    reason: str = ""
    cause: str | None = None
    """Of an `infra_error`: one of `errors.Cause`. The first release recorded none."""
    traceback: str | None = None
    seconds: float = 0.0
    """The agent's working time, without waits for a provider or the harness's own checks."""


class Submission(BaseEvent):
    """The check of every case under `outputs/`, once the sandbox is gone."""

    type: Literal["submission"] = "submission"
    cases: dict[str, OutputCheck]
    hashes: dict[str, str] = {}
    """Of each output's bytes, so that a later edit is never scored as the agent's work."""


Event = Annotated[
    Message
    | ModelRequest
    | ModelFailure
    | ModelReply
    | Answered
    | Compaction
    | ToolCall
    | ToolResult
    | Observed
    | RunEnded
    | Submission,
    Field(discriminator="type"),
]
