"""Write a download's samples as case folders, several at a time, and leave out the bad ones."""

from __future__ import annotations

import os
import shutil
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tracks.core.dataset import Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task

FoundT = TypeVar("FoundT")
_MAX_WORKERS = 4
"""Each holds one case in memory."""


@dataclass(frozen=True)
class Writer(Generic[FoundT]):
    request: Request
    task: Task[Any]
    examine: Callable[[Sample, Case[Any]], FoundT]
    """Looks at a case once it is written. A TaskError makes the case a bad one."""
    parallel: bool
    named: bool = False
    """Whether a case's id is its sample's name, in place of a neutral one."""

    def write(
        self, samples: Sequence[Sample], wanted: int, step: str
    ) -> dict[str, tuple[Sample, FoundT]]:
        """The first `wanted` good samples, by their neutral ids, which run on without a gap."""
        width = max(3, len(str(wanted)))
        workers = min(_MAX_WORKERS, os.cpu_count() or 1) if self.parallel else 1
        waiting = deque(enumerate(samples, 1))
        running: deque[tuple[Sample, Case[Any], Future[FoundT]]] = deque()
        kept: dict[str, tuple[Sample, FoundT]] = {}
        # Readers silence warnings for a while, which threads would leave in any state.
        with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
            while running or (waiting and len(kept) < wanted):
                self.request.progress(step, len(kept), wanted)
                # The first goes alone: libraries that load at first use may not bear two threads.
                room = min(2 * workers if kept else 1, wanted - len(kept))
                while waiting and len(running) < room:
                    number, sample = waiting.popleft()
                    case = self.task.case(sample.name if self.named else f"case_{number:0{width}}")
                    future = pool.submit(copy_context().run, self._write, sample, case)
                    running.append((sample, case, future))
                sample, case, future = running.popleft()
                final = case if self.named else self.task.case(f"case_{len(kept) + 1:0{width}}")
                with self.request.guard(sample.name):
                    kept[final.id] = sample, future.result()
                for folder, to in ((case.public, final.public), (case.private, final.private)):
                    if final.id in kept:
                        folder.rename(to)
                    else:
                        shutil.rmtree(folder)
        return kept

    def _write(self, sample: Sample, case: Case[Any]) -> FoundT:
        case.public.mkdir(parents=True)
        case.private.mkdir(parents=True)
        try:
            sample.write(case.public, case.private)
        except (TaskError, ImportError, MemoryError):
            raise
        except Exception as error:  # image libraries raise anything at all on a damaged file
            if isinstance(error, OSError) and not shutil.disk_usage(case.public).free:
                raise
            raise TaskError(
                f"Cannot convert {sample.origin}: {error}. Repair it, or download it again."
            ) from None
        return self.examine(sample, case)
