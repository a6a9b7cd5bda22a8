"""A metric that lies in a task folder. It is a stranger's code until the user names its hash."""

from __future__ import annotations

import hashlib
import math
import sys
import traceback
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

from tracks.core.base import CaseScore, TaskScore
from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, Metric, Task

_MAX_BYTES = 1 << 20
_PREFIX = "own_"
_SCORE, _TRACKS = f"{_PREFIX}score", "track_score"


def metric_of(task: Task[Any]) -> Metric | None:
    """A plug-in's track may use the key `metric` for something else."""
    return task.spec.metric if isinstance(task.spec.metric, Metric) else None


def read_code(path: Path) -> tuple[bytes, str]:
    """The file, and the hash by which a user consents to it."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise TaskError(f"The metric {path} is missing, or over 1 MiB. Correct `[metric] file`.")
    code = path.read_bytes()
    return code, hashlib.sha256(code).hexdigest()[:32]


def trusted_code(path: Path, trusted: Collection[str]) -> bytes:
    code, digest = read_code(path)
    if digest not in (given.strip().lower() for given in trusted):
        changed = " No hash that you gave is this file's: it may have changed." * bool(trusted)
        raise TaskError(
            f"The task is scored by {path}, which would run on this machine with your rights."
            f"{changed} Read it. If you trust it, give --trust-code {digest}; in a grid or from "
            f'Python, trust_code = ["{digest}"].'
        )
    return code


class OwnMetric:
    """Making one runs the code, so only the scoring child does."""

    def __init__(self, root: Path, metric: Metric, trusted: Collection[str]) -> None:
        self._path, self._decides = root / metric.file, metric.task_score
        code = trusted_code(self._path, trusted)  # the very bytes that were hashed are run
        module = sys.modules["medstage_metric"] = ModuleType("medstage_metric")
        module.__file__ = str(self._path)
        with self._blamed("loading"):
            exec(compile(code, self._path, "exec", dont_inherit=True), vars(module))
        if not callable(getattr(module, "score", None)):
            raise TaskError(f"{self._path} has no function `score(case, output)`. Add it.")
        self._score = module.score

    @contextmanager
    def _blamed(self, what: str) -> Iterator[None]:
        """A fault of the metric is never the agent's, so it gives no score at all."""
        try:
            yield
        except InvalidOutput:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {f.lineno}" for f in frames if f.filename == str(self._path)]
            raise TaskError(
                f"{self._path}{''.join(lines[-1:])} failed on {what}: "
                f"{type(error).__name__}: {error}. Correct it."
            ) from None

    def measure(self, case: Case[Any], output: Path) -> dict[str, float]:
        with self._blamed(case.id):
            given = self._score(case, output)
            named = given if isinstance(given, Mapping) else {"score": given}
            values = {f"{_PREFIX}{name}": _number(name, value) for name, value in named.items()}
            if not 0 <= values.get(_SCORE, -1) <= 1:
                raise ValueError(f"`score` must lie between 0 and 1, not {named.get('score')}")
        return values

    def added(self, scored: CaseScore, values: Mapping[str, float]) -> CaseScore:
        """A case without a valid output has no `values`, and scores 0."""
        return scored.model_copy(update={"metrics": {**scored.metrics, _SCORE: 0.0, **values}})

    def pooled(self, scored: TaskScore) -> TaskScore:
        """The track has pooled its own scores by now, so the metric's may take their place."""
        values = defaultdict(list)
        for case in scored.cases.values():
            for name in (name for name in case.metrics if name.startswith(_PREFIX)):
                values[name].append(case.metrics[name])
        metrics = scored.metrics | {name: fmean(own) for name, own in values.items()}
        if not self._decides:
            return scored.model_copy(update={"metrics": metrics})
        cases = {
            key: case.model_copy(update={"score": case.metrics[_SCORE], "why": ""})
            for key, case in scored.cases.items()
        }
        metrics[_TRACKS] = scored.task_score
        why = f"The mean over the cases of the task's own metric, in {self._path.name}."
        update = {"task_score": metrics[_SCORE], "metrics": metrics, "cases": cases, "why": why}
        return scored.model_copy(update=update)


def _number(name: object, value: Any) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value  # NumPy's and PyTorch's
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number, not {value!r:.60}")
    return float(value)
