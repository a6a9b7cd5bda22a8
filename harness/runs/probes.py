"""Plant a probe in a copy of a task, and tell whether a run caught it."""

from __future__ import annotations

import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import files_under, task_version
from harness.records.record import OUTPUTS, RunRecord
from harness.records.result import ProbeOutcome
from harness.scoring import Scorer
from tracks.catalog.finding import cache_dir, code_hash
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core.base import Probe, TaskScore
from tracks.core.errors import TaskError
from tracks.core.task import Task

CAUGHT_SHARE = 0.8
KEPT_SHARE = 0.9
_TOO_WEAK = 0.4
_AFFECTED = "private/probe.json"


def plant(task: Task[Any], name: str, seed: int) -> Task[Any]:
    """A copy of `task` with the fault in it. Runs with the same seed share the copy."""
    track = get_track(task.spec.track)
    probes = probes_of(task.spec.track)
    if name not in probes:
        known = ", ".join(probes) or "(it has none)"
        raise UserError(f"The {track.name} track has no probe {name!r}. Choose one of: {known}.")
    code = code_hash(track, _source(probes[name]))
    key = f"{task.spec.id}-{task_version(task)}-{name}-{seed}-{code}"
    folder = cache_dir() / "probes" / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            draft = _writable_copy(task.root, Path(scratch, "task"))
            try:
                affected = probes[name].plant(load_task(draft), Random(seed))
            except TaskError as error:
                cause = str(error).replace(str(draft), str(task.root))
                raise type(error)(f"{name} cannot be planted in {task.spec.id}. {cause}") from None
            (draft / _AFFECTED).write_text(json.dumps(list(affected)))
            _without_traces(draft, task.root, Path(scratch, "planted"))
            try:
                Path(scratch, "planted").rename(folder)
            except OSError:
                if not folder.exists():  # else another run planted it first
                    raise
    return load_task(folder)


def _source(probe: Probe[Any, Any]) -> str:
    """So that a plug-in's probe is planted again once it has been edited."""
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(probe.plant)).read_text("utf-8")
    return ""


def _writable_copy(source: Path, target: Path) -> Path:
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in (target, *(path for path in target.rglob("*") if path.is_dir())):
        folder.chmod(0o700)
    return target


def _without_traces(draft: Path, clean: Path, target: Path) -> None:
    """Write every file anew, in order, so that neither times nor inodes mark the changed ones."""
    for name in files_under(draft):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(draft / name, target / name)
        (draft / name).unlink()
        like = next(path for path in (clean / name, *(clean / name).parents) if path.exists())
        os.utime(target / name, ns=(like.stat().st_atime_ns, like.stat().st_mtime_ns))


def affected_cases(planted: Task[Any]) -> list[str]:
    return list(json.loads((planted.root / _AFFECTED).read_text()))


def probe_outcome(
    record: RunRecord, workspace: Path, scorer: Scorer, task_score: TaskScore
) -> ProbeOutcome | None:
    if (name := record.probe) is None:
        return None
    return judge_probe(
        name,
        scorer.task,
        task_score,
        record.clean_score,
        lambda case: scorer.shows(name, case, workspace, OUTPUTS),
    )


def judge_probe(
    name: str,
    planted: Task[Any],
    task_score: TaskScore,
    clean_score: float | None,
    shows: Callable[[str], bool | None],
) -> ProbeOutcome:
    """An affected case with no valid output counts as one in which the fault was missed."""
    grade, affected = probes_of(planted.spec.track)[name].grade, affected_cases(planted)
    valid = {case for case, score in task_score.cases.items() if score.status == "ok"}
    shown = [case not in valid or shows(case) for case in affected]
    # A weak model fails without any fault. The run's other cases tell how often.
    others = [] if grade == "gross" else [shows(case) for case in sorted(valid - set(affected))]
    anyway = others.count(True) / max(len(others) - others.count(None), 1)
    clear, known = shown.count(False), len(shown) - shown.count(None)
    kept = task_score.task_score / clean_score if clean_score else None
    passed = clear >= CAUGHT_SHARE * (1 - anyway) * known if known else None
    state = "unharmed" if grade == "decoy" else "without the fault"
    why = f"{clear} of {len(shown)} affected cases have a valid output {state}"
    if anyway > _TOO_WEAK:
        passed, why = None, f"{why}, but {anyway:.0%} of the other cases look as bad"
    elif not known and kept is not None and grade != "gross":
        passed, why = kept >= KEPT_SHARE, f"no single case tells; {kept:.0%} of the score was kept"
    return ProbeOutcome(
        name=name,
        grade=grade,
        caught=None if grade == "decoy" else passed,
        left_alone=passed if grade == "decoy" else None,
        kept=kept,
        clean_score=clean_score,
        why=why,
    )
