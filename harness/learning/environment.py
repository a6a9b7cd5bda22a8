"""Episodes for reinforcement learning: `reset` by a seed, `step`, and a reward at the end."""

from __future__ import annotations

import operator
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

from harness.base.errors import InfraError, UserError
from harness.base.settings import RunSettings, keyword_settings
from harness.episode.driving import Episode, Step
from harness.episode.tools import BUILT_IN
from harness.episode.toolset import functions
from harness.machine.disk import remove_tree
from harness.machine.staging import scratch_dir
from harness.records.folders import load_record
from harness.records.result import Result, Scores
from harness.runs.direct import folder_for
from harness.runs.driven import open_driven, ready_to_drive
from tracks.catalog.definitions import find_definition
from tracks.catalog.draws import Draw, Split
from tracks.catalog.finding import find_task
from tracks.core.errors import TaskError

Reward = str | Callable[[Result], float | None]


@dataclass(frozen=True)
class Transition(Step):
    reward: float | None = 0.0
    """0 until the end. None at the end of a spoiled episode, which must not be trained on."""
    scores: Scores | None = None
    """At the end: the task score, and S1-S5."""


class Environment:
    """One episode at a time. For a batch of them, make one environment for each.

    `reward` names a score, or is a function of the result. An agent can stage every score but
    `task`. With `runs`, the run folders are kept there. `settings` are those of `episode`.
    """

    def __init__(
        self,
        task: str | PathLike[str],
        *,
        split: Split = "train",
        reward: Reward = "task",
        runs: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(reward, str) and reward not in Scores.model_fields:
            raise UserError(f"The reward {reward!r} is none of {', '.join(Scores.model_fields)}.")
        self._defaults = {**settings, "task": fspath(task), "split": split}
        self._reward, self._runs = reward, runs
        self._choose(0, {})
        self._episode: Episode | None = None
        self._last: Transition | None = None
        self._held, self._waiting = ExitStack(), ExitStack()
        self.result: Result | None = None
        """Of the episode that has just ended, unless its scoring failed."""

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools' JSON schemas, in OpenAI's form."""
        return functions(BUILT_IN)

    def reset(self, seed: int = 0, **settings: Any) -> str:
        """Begin an episode, and give its brief. A demo task gets fresh cases for each seed.

        `settings`, among which `task` and `split` may be, hold for this episode alone.
        """
        self.close()
        chosen, draw = self._choose(operator.index(seed), settings)
        with ExitStack() as held:
            runs = Path(self._runs or _temporary(chosen, held))
            if draw is not None and self._runs is None:
                folder = draw.write(find_task(draw.definition.id), runs / draw.id)
                chosen = chosen.model_copy(update={"task": str(folder)})
            ready = ready_to_drive(chosen, lambda message: None)
            self._episode = open_driven(ready, folder_for(ready, runs))
            self._held = held.pop_all()
        self._waiting.enter_context(self._episode._meter.paused())
        return self._episode.brief

    def step(self, tool: str, arguments: Mapping[str, Any] | str | None = None) -> Transition:
        """Carry out a call. The time between steps is the trainer's, and not the agent's."""
        if self._episode is None:
            return self.finish()
        self._waiting.close()
        step = self._episode.step(tool, arguments)
        self._waiting.enter_context(self._episode._meter.paused())
        return self._end(self._episode, step) if step.done else Transition(**vars(step))

    def finish(self) -> Transition:
        """End the episode where it stands, as when the model stops, and give its reward."""
        if self._episode is not None:
            return self._end(self._episode, Step("The run is over.", (), True))
        if self._last is None:
            raise RuntimeError("There is no episode. Call `reset` first.")
        return self._last

    def close(self) -> None:
        """Give up an episode that is under way. It is left without a score."""
        episode, self._episode, self._last, self.result = self._episode, None, None, None
        with self._held, self._waiting:
            if episode is not None:
                episode._meter.spoil(InfraError("Its driver gave it up.", "interrupted"))
                episode.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def _choose(self, seed: int, more: dict[str, Any]) -> tuple[RunSettings, Draw | None]:
        given = self._defaults | more
        task, split = fspath(given.pop("task")), given.pop("split")
        if split not in ("train", "eval"):
            raise UserError(f'The split {split!r} is neither "train" nor "eval".')
        if "agent" in given:
            raise UserError("A trainer drives an environment. Leave out `agent`.")
        chosen = keyword_settings(task, {**given, "seed": seed, "agent": "episode"})
        if chosen.fork is not None:  # its cases are its parent's
            parent = load_record(chosen.fork.run).task
            found = parent.folder if Path(parent.folder).is_dir() else parent.id
            return chosen.model_copy(update={"task": found}), None
        if (definition := find_definition(task)) and definition.generated:
            draw = Draw(definition, split, seed)
            return chosen.model_copy(update={"task": draw.id}), draw
        if split == "eval":
            raise UserError(
                f"{task} is no demo, so every seed has the same cases. Leave out `split`, and "
                "evaluate on another task."
            )
        return chosen, None

    def _end(self, episode: Episode, step: Step) -> Transition:
        self._episode = None
        self._last = Transition(step.text, step.images, True, None)
        with self._held, self._waiting:
            try:
                self.result = result = episode.close()
            except (InfraError, TaskError) as error:
                self._last = Transition(f"The run is not scored: {error}", (), True, None)
                return self._last
            if result.scores is not None:
                own = self._reward
                reward = own(result) if callable(own) else getattr(result.scores, own)
                self._last = Transition(step.text, step.images, True, reward, result.scores)
        return self._last


def _temporary(settings: RunSettings, held: ExitStack) -> Path:
    """On the disk of the runs' own links, so that a draw is never copied."""
    folder = Path(tempfile.mkdtemp(prefix="episode-", dir=scratch_dir(settings.scratch)))
    held.callback(remove_tree, folder)
    return folder
