"""`Environment` for TRL's GRPO trainer. TRL finds what it needs by name, so it is not imported."""

from __future__ import annotations

import asyncio
import base64
import io
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import PathLike
from statistics import fmean
from typing import Any, Literal

from harness.base.errors import UserError
from harness.episode.tools import EXECUTE, SUBMIT, VIEW
from harness.learning.environment import Environment, Transition
from harness.records.result import Scores

_COLUMNS = ("task", "split", "tier", "start_at", "probe", "fork")


class TrlEnvironment:
    """Give it as `environment_factory`, and its `reward` as `reward_funcs`.

    It takes the arguments of `Environment`. With `vision`, the model also gets `view_image`.
    """

    def __init__(self, task: str | PathLike[str], *, vision: bool = False, **settings: Any) -> None:
        self._kind = _SeeingRollout if vision else _Rollout
        self._make = partial(Environment, task, **settings)
        self._make()  # a mistake is raised here, before a model is loaded

    def __call__(self) -> _Rollout:
        return self._kind(self._make())

    def reward(
        self,
        environments: Sequence[_Rollout],
        log_metric: Callable[[str, float], None] = lambda name, value: None,
        **_: object,
    ) -> list[float | None]:
        """TRL leaves a None out of its group. The mean of each score goes to its log."""
        ends = [rollout._environment.finish() for rollout in environments]
        for name in Scores.model_fields:
            known = [x for end in ends if (x := getattr(end.scores, name, None)) is not None]
            log_metric(f"medstage/{name}", fmean(known) if known else math.nan)
        log_metric("medstage/spoiled", fmean(end.scores is None for end in ends))
        return [end.reward for end in ends]


class _Rollout:
    """TRL offers each public method but `reset` as a tool, and makes a schema of its docstring."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # TRL starts the calls of all rollouts together. Those of one must keep their order.
        self._in_order = ThreadPoolExecutor(1)

    def reset(self, seed: int | None = None, **row: Any) -> str:
        if seed is None:
            raise UserError(
                "The rollouts of a group must share their cases. Give the trainer a data set with "
                "a column `seed`."
            )
        given = {name: row[name] for name in _COLUMNS if row.get(name) is not None}
        if "fork" in given:  # a table gives each row the keys of all
            given["fork"] = {k: v for k, v in given["fork"].items() if v is not None}
        return self._environment.reset(seed, **given)

    async def execute_code(self, language: Literal["python", "bash"], code: str) -> str:
        """Run code in the sandbox as a fresh process, and get its exit code and output.

        Args:
            language: The code's language.
            code: The code to run.
        """
        return (await self._step(EXECUTE, language=language, code=code)).text

    async def submit_results(self) -> str:
        """Submit `outputs/` for scoring. This ends the run."""
        return (await self._step(SUBMIT)).text

    async def _step(self, tool: str, **arguments: Any) -> Transition:
        step = self._in_order.submit(self._environment.step, tool, arguments)
        return await asyncio.wrap_future(step)


class _SeeingRollout(_Rollout):
    async def view_image(self, path: str) -> list[dict[str, Any]]:
        """Look at a PNG or JPEG file in the sandbox.

        Args:
            path: The file's path.
        """
        from PIL import Image

        step = await self._step(VIEW, path=path)
        files = (io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in step.images)
        images = [{"type": "image", "image": Image.open(file).convert("RGB")} for file in files]
        return [{"type": "text", "text": step.text}, *images]
