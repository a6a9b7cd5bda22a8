"""Whose fault an ending is. Only the agent's own doing is scored.

A run is the agent's if it submitted, stopped, reached a limit, or its own code raised an error.
Anything else spoils the run: it ends as `infra_error`, has no score, and names its cause.
"""

from __future__ import annotations

import errno
import traceback

from harness.base.errors import Cause, InfraError, UserError
from harness.records.events import RunEnded, Status
from sandboxes.base import GpuError, SandboxError
from tracks.core.errors import TaskError

_TITLES: dict[str, str] = {
    "provider": "The provider failed or refused",
    "safety_block": "Blocked by the provider's safety filter",
    "relay": "The relay could not pass a request on",
    "launch": "The agent's program did not start",
    "network": "An allowed host was out of reach",
    "gpu": "The GPU failed",
    "disk": "The disk was full",
    "suspended": "The worker was suspended",
    "sandbox": "The sandbox failed",
    "task": "The task could not be set up",
    "budget": "The batch's budget ran out",
    "interrupted": "Interrupted",
    "cut_off": "Its process was killed",
    "medstage": "A fault in medstage",
    "unrecorded": "No cause was recorded",  # by the first release
}
INTERRUPTED = "The run was interrupted."
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Stop(BaseException):
    """Ends a run. Not an Exception, so that an agent's `except Exception` lets it through."""

    def __init__(
        self,
        status: Status,
        reason: str = "",
        cause: Cause | None = None,
        unexpected: BaseException | None = None,
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.cause = cause
        self.traceback = "".join(traceback.format_exception(unexpected)) if unexpected else None

    def as_event(self, seconds: float) -> RunEnded:
        said = {"reason": self.reason, "cause": self.cause, "traceback": self.traceback}
        return RunEnded.model_validate({"status": self.status, "seconds": seconds, **said})


def ending_for(error: BaseException, agents_code: bool = False) -> Stop:
    """The ending that `error` brings. `agents_code` is whether a user's agent raised it."""
    if isinstance(error, Stop):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Stop("infra_error", INTERRUPTED, "interrupted")
    cause = _cause_of(error)
    # A user's agent shares the disk, but any other error in its code is its own.
    if agents_code and cause != "disk":
        return Stop("agent_error", f"{type(error).__name__}: {error}", unexpected=error)
    if cause is None:
        return Stop("infra_error", f"A fault in medstage: {error!r}", "medstage", error)
    return Stop("infra_error", str(error), cause)


def describe_cause(cause: str) -> str:
    return _TITLES.get(cause, cause)


def _cause_of(error: BaseException) -> Cause | None:
    """None for an error that nobody foresaw."""
    match error:
        case InfraError():
            return error.cause
        case GpuError():
            return "gpu"
        case SandboxError():
            return "disk" if _cause_of(error.__cause__ or Exception()) == "disk" else "sandbox"
        case OSError():
            return "disk" if error.errno in NO_ROOM else "sandbox"
        case TaskError() | UserError():
            return "task"
    return None
