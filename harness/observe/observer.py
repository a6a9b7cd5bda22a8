"""Record what each action read and wrote, and check the results that it left."""

from __future__ import annotations

import math
import os
import stat
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median
from typing import Protocol, Self

from harness.observe.snapshots import Snapshots, storable
from harness.observe.watching import NOISE, Events, is_evidence
from harness.records import paths
from harness.records.events import Observation, ToolCall, ToolResult
from harness.records.record import TaskRecord
from sandboxes.base import Places
from sandboxes.inside.files import Files
from sandboxes.inside.watcher import Changes
from tracks.core.base import OutputCheck
from tracks.core.facts import Facts

MAX_CHECKS_PER_CASE = 4
"""In one action: enough for a pilot that compares the candidates."""
MAX_DESCRIBED = 24
"""Written files whose facts one action records."""
FEW_INPUTS = 8
"""Inputs whose facts one action records. To read no more cases than this may be a pilot."""
_COMPARED_BYTES = 1 << 20
_NOTHING = Observation()


class Examiner(Protocol):
    """Opens untrusted files, in another process. Each is a case, a root and a path under it."""

    def check(self, outputs: Mapping[str, tuple[str, Path, str]]) -> dict[str, OutputCheck]: ...

    def describe(self, case: str, root: Path, relative: str, valid: bool) -> Facts: ...


class Observer:
    """Enter it before the sandbox starts, and call `collect` after each action."""

    def __init__(self, places: Places, task: TaskRecord, run_dir: Path, examiner: Examiner) -> None:
        roots = {name: getattr(places, name) for name in (*paths.WRITABLE, "data", "models")}
        if places.model_cache is not None:
            roots["cache"] = places.model_cache
        self._files = Files(roots, NOISE)
        self._cases = paths.CaseIndex(task.cases)
        self._output_file = task.output_file
        self._examiner = examiner
        self._described: set[str] = set()
        self._tried: set[str] = set()
        self._snapshots = Snapshots(self._files, run_dir)
        self._known: dict[str, tuple[int, int, int]] = {}
        self.events = Events(self._files)

    def __enter__(self) -> Self:
        self._difference(Changes())
        self.events.watch_on_host()
        return self

    def __exit__(self, *raised: object) -> None:
        self.events.close()

    def unobserved(self) -> AbstractContextManager[None]:
        """Meanwhile, reads are the harness's own. Writes by background jobs are still seen."""
        return self.events.ignoring(lambda path: True)

    def collect(self, call: ToolCall | None, result: ToolResult | None) -> Observation:
        """All that happened since the last call, by the action or by a background job."""
        changes = self.events.take()
        if not changes.complete:
            self._difference(changes)
        elif not (changes.read or changes.written or changes.removed):
            return _NOTHING
        return self._describe(changes, str(call.arguments.get("code", "")) if call else "")

    def _difference(self, changes: Changes) -> None:
        now = {
            path: signature(found)
            for root in paths.WRITABLE
            for path, found in self._files.walk(root)
            if is_evidence(path)
        }
        changes.written.update(path for path in now if self._known.get(path) != now[path])
        changes.removed.update(self._known.keys() - now.keys())
        self._known = now

    def _describe(self, changes: Changes, code: str) -> Observation:
        packages = {path for path in changes.written if path.endswith(".dist-info")}
        present = self._note_present(changes)
        written = changes.written - packages
        named = {path: case for path in sorted(present) if (case := self._cases.of(path))}
        used = sorted(changes.read | changes.read_back)
        if not changes.complete:
            used += [p for p in self._known if paths.is_script(p) and paths.name_of(p) in code]
        due = self._snapshots.due(used, written)
        fresh = self._new_inputs(changes)
        own, inputs = {*named, *due, *fresh}, {f"data/{case}" for case in named.values()}
        with self.events.ignoring(
            lambda path: path in own or "/".join(path.split("/")[:2]) in inputs
        ):
            copies = {path for path, case in named.items() if self._is_copy(path, case, present)}
            wanted = self._results(named, copies)
            checks = self._examiner.check({p: self._locate(p, c) for p, c in wanted.items()})
            facts = self._facts(fresh | self._telling(named, copies, checks), checks)
            half = median(present[path].st_mtime_ns for path in named) if named else math.inf
            late = {p for p in due if p in present and present[p].st_mtime_ns > half}
            snapshots = self._snapshots.take(due, late)
        return Observation(
            evidence="events" if changes.complete else "inferred",
            read=_listed(changes.read),
            written=_listed(written),
            checks={storable(path): check for path, check in checks.items()},
            snapshots=snapshots,
            read_back=_listed(changes.read_back),
            removed=_listed(changes.removed),
            copies=_listed(copies),
            installed=_listed({paths.name_of(path).partition("-")[0] for path in packages}),
            facts=facts,
        )

    def _locate(self, path: str, case: str) -> tuple[str, Path, str]:
        root, _, relative = path.partition("/")
        return case, self._files.roots[root], relative

    def _new_inputs(self, changes: Changes) -> dict[str, str]:
        """The inputs that were read and have no facts yet, each with its case."""
        inputs = sorted(path for path in changes.read if path.startswith("data/"))
        read = {path: case for path in inputs if (case := self._cases.of(path))}
        if len(cases := set(read.values())) <= FEW_INPUTS:
            self._tried |= cases
        fresh = [path for path in read if path not in self._described][:FEW_INPUTS]
        self._described.update(fresh)
        return {path: read[path] for path in fresh}

    def _telling(
        self, named: Mapping[str, str], copies: set[str], checks: Mapping[str, OutputCheck]
    ) -> dict[str, str]:
        """A pilot that kept no file is known by what its cases give later, so those come first."""
        ranked = sorted(
            named, key=lambda path: (named[path] not in self._tried, path not in checks)
        )
        return {
            path: named[path] for path in [p for p in ranked if p not in copies][:MAX_DESCRIBED]
        }

    def _facts(
        self, files: Mapping[str, str], checks: Mapping[str, OutputCheck]
    ) -> dict[str, Facts]:
        valid = {path for path, check in checks.items() if check.status == "ok"}
        return {
            path: facts
            for path, case in files.items()
            if path == storable(path)
            if (facts := self._examiner.describe(*self._locate(path, case), path in valid))
        }

    def _note_present(self, changes: Changes) -> dict[str, os.stat_result]:
        """The written files that are still there, remembered for a later difference."""
        for path in changes.removed:
            self._known.pop(path, None)
        present = {path: found for path in changes.written if (found := self._files.stat(path))}
        self._known.update((path, signature(found)) for path, found in present.items())
        return {path: found for path, found in present.items() if not stat.S_ISDIR(found.st_mode)}

    def _is_copy(self, path: str, case: str, present: Mapping[str, os.stat_result]) -> bool:
        """Whether it has the size and the first megabyte of one of its case's inputs."""
        return any(
            self._files.read(source, _COMPARED_BYTES) == self._files.read(path, _COMPARED_BYTES)
            for source, found in self._files.walk(f"data/{case}")
            if found.st_size == present[path].st_size
        )

    def _results(self, named: Mapping[str, str], copies: set[str]) -> dict[str, str]:
        """The case-named files that could be outputs, those with the very name first."""
        suffix = paths.suffix_of(self._output_file)
        taken: Counter[str] = Counter()
        wanted = {}
        for path in sorted(named, key=lambda path: paths.name_of(path) != self._output_file):
            case = named[path]
            if path == f"{paths.OUTPUTS}{case}/{self._output_file}" or (
                path.startswith(("workspace/", "tmp/"))
                and paths.suffix_of(path) == suffix
                and path not in copies
                and path == storable(path)
                and taken[case] < MAX_CHECKS_PER_CASE
            ):
                taken[case] += 1
                wanted[path] = case
        return wanted


def signature(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_ino, found.st_size, found.st_mtime_ns


def _listed(found: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(storable, found)))
