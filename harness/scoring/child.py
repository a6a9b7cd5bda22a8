"""The child process that opens a submission. It answers one JSON request per line."""

from __future__ import annotations

import json
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Collection
from functools import cached_property
from io import BufferedRWPair
from pathlib import Path
from statistics import fmean
from typing import Any

from tracks.catalog.loading import open_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core import evaluate, facts
from tracks.core.base import CaseScore
from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.evaluate import locate
from tracks.core.own_metric import OwnMetric, metric_of

_MAX_TEXT = 10_000


class Requests:
    """One method per kind of request."""

    def __init__(self, task_dir: Path, trusted: Collection[str]) -> None:
        self.task = open_task(task_dir)
        self.track = get_track(self.task.spec.track)
        self.trusted = trusted

    @cached_property
    def own(self) -> OwnMetric | None:
        metric = metric_of(self.task)
        return OwnMetric(self.task.root, metric, self.trusted) if metric else None

    def try_metric(self, cases: list[str]) -> Any:
        """Its mean score of these cases' references; None if the track has no perfect output."""
        own, check = self.own, self.track.self_check(self.task.spec)
        if own is None or check is None:
            return None
        tried = map(self.task.case, cases)
        try:
            return fmean(own.measure(c, c.private / check.reference)["own_score"] for c in tried)
        except InvalidOutput:
            return 0.0

    def check(self, case: str, root: str, relative: str) -> Any:
        public = self.task.public_case(case)
        return evaluate.check_output(self.track, public, Path(root), relative).model_dump()

    def describe(self, case: str, root: str, relative: str, valid: bool) -> Any:
        """The track's facts of a valid output; the default ones of any other file."""
        path = locate(Path(root), relative, facts.MAX_FILE_BYTES)
        if path is None:
            return {}
        public = self.task.public_case(case)
        size = {f"{facts.SIZE} in bytes": path.stat().st_size}
        if valid:
            return facts.bounded(size | self.track.facts(public, self.track.check(public, path)))
        from tracks.kit.images import read_pixels

        return facts.bounded(size | facts.facts_of_file(path, read_pixels))

    def score(self, case: str, root: str, relative: str) -> Any:
        return evaluate.score_output(
            self.track, self.task, case, Path(root), relative, self.own
        ).model_dump()

    def fail(self, case: str, reason: str) -> Any:
        return evaluate.score_failure(
            self.track, self.task, case, "invalid", reason, self.own
        ).model_dump()

    def pool(self, cases: dict[str, Any]) -> Any:
        scores = {case: CaseScore.model_validate(score) for case, score in cases.items()}
        return evaluate.pool_scores(self.track, self.task, scores, self.own).model_dump()

    def shows(self, case: str, root: str, relative: str, probe: str) -> Any:
        output = self._output(case, root, relative)
        shows = probes_of(self.task.spec.track)[probe].shows
        return None if output is None else shows(self.task.case(case), output)

    def picture(self, case: str, root: str, relative: str, path: str) -> Any:
        from tracks.kit.drawing import with_texts

        output = self._output(case, root, relative)
        if (picture := self.track.picture(self.task.case(case), output)) is not None:
            absent = {"output": "There is no valid output."} if output is None else {}
            with_texts(picture, absent).save(path, compress_level=3)

    def texts(self, case: str, root: str, relative: str) -> Any:
        texts = self.track.texts(self.task.case(case), self._output(case, root, relative))
        return {title: text[:_MAX_TEXT] for title, text in texts.items()}

    def _output(self, case: str, root: str, relative: str) -> Any:
        return evaluate.read_output(self.track, self.task.public_case(case), Path(root), relative)[
            2
        ]


def _refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("scoring runs offline")


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, for JSON."""
    return value.tolist()


def serve(
    stream: BufferedRWPair,
    task_dir: str,
    memory_bytes: int,
    trusted: Collection[str],
    after_import: Callable[[], None],
) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        cap = memory_bytes if hard < 0 else min(memory_bytes, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
    sys.addaudithook(_refuse_network)
    requests, loaded = None, len(sys.modules)
    for line in stream:
        kind, arguments, cpu_seconds = json.loads(line)
        # CPU time and not wall time, so that a busy machine cannot change a score.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            requests = requests or Requests(Path(task_dir), trusted)
            answer = json.dumps({"value": getattr(requests, kind)(**arguments)}, default=_plain)
        except TaskError as error:
            answer = json.dumps({"task_error": str(error)})
        except Exception as error:
            answer = json.dumps({"fault": traceback.format_exception_only(error)[-1].strip()})
        if loaded != (loaded := len(sys.modules)):
            after_import()
        stream.write(answer.encode() + b"\n")
        stream.flush()
