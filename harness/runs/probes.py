"""Plant a probe in a copy of a task, and tell whether a run caught it."""

from __future__ import annotations

import inspect
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import files_under, short_hash, task_version
from harness.machine.supplies import Part, Supplies
from harness.records.record import OUTPUTS, RunRecord
from harness.records.result import ProbeOutcome
from harness.scoring import Scorer
from tracks.catalog.definitions import declared, lite_model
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

    def write(target: Path) -> None:
        draft = load_task(_writable_copy(task.root, target.with_name("draft")))
        try:
            affected = probes[name].plant(draft, Random(seed))
            _change_shipped(draft, probes[name])
        except TaskError as error:
            cause = str(error).replace(str(draft.root), str(task.root))
            raise type(error)(f"{name} cannot be planted in {task.spec.id}. {cause}") from None
        (draft.root / _AFFECTED).write_text(json.dumps(list(affected)))
        _without_traces(draft.root, task.root, target)

    code = code_hash(track, _source(probes[name]))
    return load_task(_made_once(f"{task.spec.id}-{task_version(task)}-{name}-{seed}-{code}", write))


def _changed(probe: Probe[Any, Any], folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    """The new content of those files that the probe changes."""
    old = {name: (folder / name).read_bytes() for name in names if Path(name).name in probe.restage}
    new = {name: probe.restage[Path(name).name](content) for name, content in old.items()}
    return {name: content for name, content in new.items() if content != old[name]}


def _change_shipped(draft: Task[Any], probe: Probe[Any, Any]) -> None:
    changed = _changed(probe, draft.models, files_under(draft.models))
    for name, content in changed.items():
        (draft.models / name).write_bytes(content)
    named = lite_model(declared(draft))
    from_hub = named is not None and any(download.hub for download in named.downloads)
    if probe.restage and not changed and not from_hub:
        raise TaskError(_lacking(probe))


def _lacking(probe: Probe[Any, Any]) -> str:
    return f"It needs a model with a {' or '.join(probe.restage)} to change. Choose another probe."


def restaged(task: Task[Any], name: str, supplies: Supplies) -> Supplies:
    """`supplies`, with a changed copy of each download in which the probe has a fault."""
    probe, parts, found = probes_of(task.spec.track)[name], [], False
    for part in supplies.parts:
        changed = _changed(probe, part.folder, part.files)
        found = found or bool(changed)
        copied = changed and not part.shipped
        parts.append(replace(part, folder=_changed_copy(part, changed)) if copied else part)
    if probe.restage and supplies.parts and not found:
        raise UserError(f"{name} cannot be planted in {task.spec.id}. {_lacking(probe)}")
    return replace(supplies, parts=tuple(parts))


def _changed_copy(part: Part, changed: Mapping[str, bytes]) -> Path:
    def write(target: Path) -> None:
        for name in part.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(part.folder / name, target / name)
            if name in changed:
                (target / name).write_bytes(changed[name])
            shutil.copystat(part.folder / name, target / name)

    return _made_once(short_hash(repr((part.folder, part.files, changed))), write)


def _made_once(key: str, write: Callable[[Path], None]) -> Path:
    """A folder in the cache, which appears whole. `write` may use the folders beside its own."""
    folder = cache_dir() / "probes" / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            write(Path(scratch, "made"))
            try:
                Path(scratch, "made").rename(folder)
            except OSError:
                if not folder.exists():  # else another run made it first
                    raise
    return folder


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
