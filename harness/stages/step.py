"""Each action as one flat record of what it did and what it showed. All rules read only these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.records.events import Snapshot
from harness.stages.failures import Failure
from harness.stages.source import Source
from tracks.core.base import OutputCheck

MAX_TURNS = 12
"""Cited by one verdict."""


@dataclass(frozen=True, eq=False)
class Step:
    """What a background job went on to do is in the step that started it."""

    index: int
    turn: int
    tool: str
    own: bool
    """False if it was done for the agent."""
    executes: bool
    refused: bool
    source: Source
    output: str
    failure: Failure | None
    during: int | None
    """The step whose job was at work meanwhile."""
    read: frozenset[str]
    written: frozenset[str]
    removed: tuple[str, ...]
    snapshots: Mapping[str, Snapshot]
    sources: frozenset[int]
    """The steps that wrote what it read."""
    logs: frozenset[int]
    """The steps whose log it read."""
    reads_cards: bool
    installs: bool
    inputs: frozenset[str]
    """The cases whose inputs it opened, also as copies or in another format."""
    used_images: bool
    weights: frozenset[str]
    runs_model: bool
    read_results: bool
    results: Mapping[str, str | None]
    """By path, its case; None for a file that holds several."""
    cases: frozenset[str]
    """Those that it wrote a result for."""
    delivers: bool
    checks: Mapping[str, Mapping[str, OutputCheck]]
    """By case and path."""
    limited: bool
    """Whether its text picks out a few cases. Only a failed pass is judged by that."""
    saw_inputs: str | None
    saw_results: str | None
    """Each is the proof, as words that follow "turn 5"."""
    seen: frozenset[str]
    """The cases whose results it showed or tested."""
    tries_method: bool
    """It applies a classical method that a later step keeps the results of."""

    @property
    def reworks(self) -> bool:
        """It wrote results that were made of earlier ones, such as copies."""
        remade = self.read_results and not (
            self.inputs and self.source.filters and self.used_images
        )
        return bool(self.results) and remade and not self.runs_model

    @property
    def is_pass(self) -> bool:
        return self.runs_model or (bool(self.results) and not self.reworks)

    @property
    def means_to_pass(self) -> bool:
        """It failed, and its text would have run a model or written outputs."""
        source = self.source
        writes = source.runs and source.names_data and source.has(r"mkdir|makedirs")
        return self.failure is not None and (source.predicts or (writes and not self.read_results))

    @property
    def loads_model(self) -> bool:
        loads = self.source.runs and self.source.has(r"(?i)load|pretrained|Session")
        return self.runs_model or (bool(self.weights) and loads)

    @property
    def setup_fault(self) -> str | None:
        """The kind of E2 that its failure is; None if it did not fail, or failed otherwise."""
        failure = self.failure
        if failure is None or failure.unready:
            return failure.unready if failure else None
        if self.weights and not self.read_results and failure.is_of_loading:
            return "model_not_loaded"
        worked = self.is_pass or self.read_results or self.means_to_pass
        if worked or failure.kind in ("syntax", "assertion"):
            return None
        if self.weights or (self.source.names_models and self.source.has("load")):
            return "model_not_loaded"
        return "data_not_read" if self.inputs or self.source.names_data else None

    def removes(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{gone}/") for gone in self.removed)


def turns_of(steps: Iterable[Step]) -> tuple[int, ...]:
    return tuple(sorted({step.turn for step in steps}))[:MAX_TURNS]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
