"""Check and score outputs, by the same rules on every track."""

from __future__ import annotations

import errno
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracks.core.base import AnyTrack, CaseScore, OutputCheck, Status, TaskScore
from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.own_metric import OwnMetric
from tracks.core.task import PublicCase, Task

_MAX_REASON = 300
# A failing disk must not pass for a bad output.
_MACHINE_FAULTS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOSPC)


def read_output(
    track: AnyTrack, case: PublicCase[Any], root: Path, relative: str
) -> tuple[Status, str | None, Any]:
    """The status of the output at `root/relative`, the reason if it is not ok, and its content."""
    try:
        path = locate(root, relative, track.max_output_bytes)
        if path is None:
            return "missing", f"no {track.output_file}", None
        return "ok", None, track.check(case, path)
    except InvalidOutput as error:
        reason = str(error)
    except (TaskError, ImportError):
        raise
    except Exception as error:  # parsers raise anything at all on hostile bytes
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            raise
        reason = f"cannot be read ({type(error).__name__})"
    return "invalid", reason[:_MAX_REASON].encode(errors="replace").decode(), None


def check_output(track: AnyTrack, case: PublicCase[Any], root: Path, relative: str) -> OutputCheck:
    status, reason, output = read_output(track, case, root, relative)
    if status != "ok":
        return OutputCheck(status=status, reason=reason)
    return OutputCheck(
        status="ok",
        implausible=track.plausible(case, output),
        trivial=track.trivial(case, output),
        digest=track.digest(output),
    )


def score_output(
    track: AnyTrack,
    task: Task[Any],
    case_id: str,
    root: Path,
    relative: str,
    own: OwnMetric | None = None,
) -> CaseScore:
    status, reason, output = read_output(track, task.public_case(case_id), root, relative)
    if status != "ok":
        return score_failure(track, task, case_id, status, reason, own)
    scored = track.score_case(task.case(case_id), output).model_copy(update={"status": "ok"})
    try:
        return (
            own.added(scored, own.measure(task.case(case_id), root / relative)) if own else scored
        )
    except InvalidOutput as error:
        return score_failure(track, task, case_id, "invalid", str(error)[:_MAX_REASON], own)


def score_failure(
    track: AnyTrack,
    task: Task[Any],
    case_id: str,
    status: Status,
    reason: str | None,
    own: OwnMetric | None = None,
) -> CaseScore:
    scored = track.score_case(task.case(case_id), None)
    scored = scored.model_copy(update={"status": status, "reason": reason, "score": 0.0, "why": ""})
    return own.added(scored, {}) if own else scored


def pool_scores(
    track: AnyTrack, task: Task[Any], cases: Mapping[str, CaseScore], own: OwnMetric | None = None
) -> TaskScore:
    task_score, metrics = track.pool(task, cases)
    scored = TaskScore(
        task_score=task_score,
        profile=track.profile(task.spec),
        metrics=metrics,
        cases={case_id: _without_working(score) for case_id, score in cases.items()},
    )
    scored = scored.model_copy(update={"why": track.account(task.spec, scored)})
    return own.pooled(scored) if own else scored


def score_submission(track: AnyTrack, task: Task[Any], outputs: Path) -> TaskScore:
    """Score `outputs/<case>/…` in this process, by the track's metrics alone."""
    cases = {
        case_id: score_output(track, task, case_id, outputs, f"{case_id}/{track.output_file}")
        for case_id in task.case_ids
    }
    return pool_scores(track, task, cases)


def _without_working(score: CaseScore) -> CaseScore:
    shown = {name: value for name, value in score.metrics.items() if not name.startswith("_")}
    return score.model_copy(update={"metrics": shown})


def locate(root: Path, relative: str, limit: int) -> Path | None:
    """The regular file at `root/relative`, or None if nothing is there.

    A link is followed only while it stays under `root`. `limit` is in bytes.
    """
    path = root / relative
    try:
        real = path.resolve()
        if not real.is_relative_to(root.resolve()):
            raise InvalidOutput("a link that leads out of the submission")
        if not real.exists() and not path.is_symlink():
            return None
        found = real.stat()
    except (OSError, RuntimeError):
        raise InvalidOutput("a broken link, or a file that cannot be reached") from None
    if not stat.S_ISREG(found.st_mode):
        raise InvalidOutput("not a regular file")
    if found.st_size > limit:
        raise InvalidOutput(f"{found.st_size:,} bytes, over the limit of {limit:,}")
    return real
