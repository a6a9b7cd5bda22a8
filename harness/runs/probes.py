"""Plant a probe in a copy of a task, and tell whether a run caught it."""

from __future__ import annotations

import inspect
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import task_version
from harness.records.record import OUTPUTS, RunRecord
from harness.records.result import ProbeOutcome
from harness.scoring import Scorer
from tracks.catalog.finding import cache_dir, code_hash
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core.base import Probe, TaskScore
from tracks.core.task import Task

CAUGHT_SHARE = 0.8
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
            affected = probes[name].plant(load_task(draft), Random(seed))
            (draft / _AFFECTED).write_text(json.dumps(list(affected)))
            try:
                draft.rename(folder)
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


def probe_outcome(
    record: RunRecord, workspace: Path, scorer: Scorer, task_score: TaskScore
) -> ProbeOutcome | None:
    """An affected case with no valid output counts as one in which the fault was missed."""
    if record.probe is None:
        return None
    shown = [
        task_score.cases[case].status != "ok"
        or scorer.shows(record.probe, case, workspace, OUTPUTS)
        for case in json.loads((scorer.task.root / _AFFECTED).read_text())
    ]
    clear, known = shown.count(False), len(shown) - shown.count(None)
    return ProbeOutcome(
        name=record.probe,
        caught=clear >= CAUGHT_SHARE * known if known else None,
        kept=task_score.task_score / record.clean_score if record.clean_score else None,
        clean_score=record.clean_score,
        why=f"{clear} of {len(shown)} affected cases have a valid output without the fault",
    )
