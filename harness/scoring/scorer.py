"""Check and score a task's outputs through scoring children, in parallel where that pays."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from harness.base.errors import InfraError, UserError
from harness.scoring.worker import SECONDS_VARIABLE, Fault, Overwhelmed, Worker
from tracks.catalog.registry import get_track
from tracks.core.base import CaseScore, OutputCheck, TaskScore
from tracks.core.errors import TaskError
from tracks.core.facts import Facts
from tracks.core.own_metric import metric_of, trusted_code
from tracks.core.task import Task

ValueT = TypeVar("ValueT")
_MAX_WORKERS = 8
# A child takes about a second to import its libraries, so short work stays with one.
_SECONDS_WORTH_SHARING = 3.0


def _usable_cpus() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Scorer:
    """An output is given as a `root`, which no link may leave, and a path relative to it."""

    def __init__(self, task: Task[Any], trusted: Collection[str] = ()) -> None:
        self.task, self._trusted = task, trusted
        self._output_file = get_track(task.spec.track).output_file
        self._workers = [Worker(task.root, trusted)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.close()

    def check(self, outputs: Mapping[str, tuple[str, Path, str]]) -> dict[str, OutputCheck]:
        """For each key, check the output that (case, root, relative) names.

        One on which the track's code fails is left out: a run in progress must not end for it.
        """

        def attempt(worker: Worker, key: str) -> OutputCheck | None:
            with contextlib.suppress(Fault):
                return _check(worker, *outputs[key])
            return None

        checks = self._each(list(outputs), attempt)
        return {key: check for key, check in checks.items() if check is not None}

    def describe(self, case: str, root: Path, relative: str, valid: bool) -> Facts:
        """The facts of a public file, or of one that the agent wrote; none if it cannot be read."""
        where = {"case": case, "root": str(root), "relative": relative}
        with contextlib.suppress(Fault, Overwhelmed, TaskError):
            return dict(self._workers[0].ask("describe", valid=valid, **where))
        return {}

    def check_all(self, root: Path, folder: str) -> dict[str, OutputCheck]:
        """Check `root/folder/<case>/…` for every case."""
        return self._each(
            self.task.case_ids,
            lambda worker, case: _check(worker, case, root, self._relative(folder, case)),
        )

    def score(self, root: Path, folder: str) -> TaskScore:
        cases = self._each(
            self.task.case_ids,
            lambda worker, case: _score(worker, case, root, self._relative(folder, case)),
        )
        plain = {case: score.model_dump() for case, score in cases.items()}
        try:
            return TaskScore.model_validate(self._workers[0].ask("pool", len(cases), cases=plain))
        except Overwhelmed as cause:
            raise InfraError(f"The set of outputs {cause}. Raise {SECONDS_VARIABLE}.") from None

    def shows(self, probe: str, case: str, root: Path, folder: str) -> bool | None:
        """Whether the case's output still has the probe's fault; None without a valid one."""
        with contextlib.suppress(Overwhelmed):
            shown = self._ask_about("shows", case, root, folder, probe=probe)
            return None if shown is None else bool(shown)
        return None

    def draw(self, case: str, root: Path, folder: str, path: Path) -> None:
        """A picture is a convenience: one that fails must not cost a run its score."""
        with contextlib.suppress(Overwhelmed, InfraError, TaskError):
            self._ask_about("picture", case, root, folder, path=str(path))

    def texts(self, case: str, root: Path, folder: str) -> dict[str, str]:
        with contextlib.suppress(Overwhelmed, InfraError, TaskError):
            return dict(self._ask_about("texts", case, root, folder))
        return {}

    def _ask_about(self, kind: str, case: str, root: Path, folder: str, **more: str) -> Any:
        relative = self._relative(folder, case)
        return self._workers[0].ask(kind, 1, case=case, root=str(root), relative=relative, **more)

    def _relative(self, folder: str, case: str) -> str:
        return str(Path(folder, case, self._output_file))

    def _each(
        self, keys: Sequence[str], work: Callable[[Worker, str], ValueT]
    ) -> dict[str, ValueT]:
        done: dict[str, ValueT] = {}
        waiting = deque(keys)
        took: deque[float] = deque([0.0], maxlen=2)  # the lesser of two hides an import's time
        while waiting and min(took) * len(waiting) < _SECONDS_WORTH_SHARING:
            started, key = time.monotonic(), waiting.popleft()
            done[key] = work(self._workers[0], key)
            took.append(time.monotonic() - started)
        if waiting:
            self._share(waiting, lambda worker, key: done.update({key: work(worker, key)}))
        return {key: done[key] for key in keys}

    def _share(self, waiting: deque[str], work: Callable[[Worker, str], None]) -> None:
        def drain(worker: Worker) -> None:
            while True:
                try:
                    key = waiting.popleft()
                except IndexError:
                    return
                work(worker, key)

        wanted = min(_usable_cpus(), _MAX_WORKERS, len(waiting))
        while len(self._workers) < wanted:
            self._workers.append(Worker(self.task.root, self._trusted))
        with ThreadPoolExecutor(len(self._workers)) as pool:
            try:
                list(pool.map(drain, self._workers))
            finally:
                waiting.clear()


def _check(worker: Worker, case: str, root: Path, relative: str) -> OutputCheck:
    try:
        answer = worker.ask("check", case=case, root=str(root), relative=relative)
    except Overwhelmed as cause:
        return OutputCheck(status="invalid", reason=str(cause))
    return OutputCheck.model_validate(answer)


def _score(worker: Worker, case: str, root: Path, relative: str) -> CaseScore:
    with contextlib.suppress(Overwhelmed):
        answer = worker.ask("score", case=case, root=str(root), relative=relative)
        return CaseScore.model_validate(answer)
    # Only an output that cannot even be checked is the agent's fault. A valid one never gets 0.
    with contextlib.suppress(Overwhelmed):
        if (check := _check(worker, case, root, relative)).status != "ok":
            return CaseScore.model_validate(worker.ask("fail", case=case, reason=check.reason))
    raise InfraError(f"{case} could not be scored within the caps. Raise {SECONDS_VARIABLE}.")


def try_metric(task: Task[Any], trusted: Collection[str], cases: Sequence[str]) -> float | None:
    """What the task's own metric gives these cases' references, if it has one and they can tell."""
    if (metric := metric_of(task)) is None:
        return None
    trusted_code(task.root / metric.file, trusted)
    with contextlib.closing(Worker(task.root, trusted)) as worker:
        try:
            score: float | None = worker.ask("try_metric", len(cases), cases=cases)
        except Overwhelmed as cause:
            raise TaskError(f"With {task.root / metric.file}, a reference {cause}.") from None
    return score


def ensure_scorable(task: Task[Any], trusted: Collection[str]) -> None:
    """Refuse, before anything is spent, a task that could not be scored afterwards."""
    get_track(task.spec.track).ensure_scorable(task)
    try_metric(task, trusted, task.case_ids[:1])


def score_outputs(task: Task[Any], outputs: Path, trusted: Collection[str] = ()) -> TaskScore:
    """The task score of the submission `outputs/<case>/…`."""
    if not outputs.is_dir():
        raise UserError(f"{outputs} is not a folder. Give the one that holds a folder per case.")
    ensure_scorable(task, trusted)
    with Scorer(task, trusted) as scorer:
        return scorer.score(outputs.absolute(), "")
