"""Which of an agent's failure modes go with the most lost score.

A mode is a kind of error, or a criterion that was not met. On each cell, the agent's runs with
the mode are set against its own runs without it. Failing those, against the best other agent's,
less that agent's lead wherever this one is free of the mode; the loss is then at least what the
rubric takes for the mode's stage.

This is association, not cause: modes that occur together are each charged the same loss.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import mul
from statistics import fmean

from harness.base.settings import Stage
from harness.report.measures import SCORE_OF, describe
from harness.report.rows import Fault, Row
from harness.report.statistics import Cell, Weighting
from harness.stages.grader import WEIGHTS

Mode = tuple[str | None, str]
"""A fault's code and kind."""
_EXAMPLES = 3
_LEADING = 3


@dataclass(frozen=True)
class Example:
    run: str
    task: str
    turn: int | None


@dataclass(frozen=True)
class FailureMode:
    code: str | None
    kind: str
    stage: Stage
    title: str
    description: str
    runs: int
    recovered: int
    """The runs that recovered from every error of this kind."""
    lost: float
    """How much of the agent's Overall goes with it."""
    docked: float
    """How much of Overall the rubric takes for this stage, in the runs that have it."""
    leading: bool
    examples: list[Example]


class Rivals:
    """Per cell, each agent's mean Overall in the runs that lack a mode."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._runs: dict[tuple[Cell, str], list[tuple[float, set[Mode]]]] = defaultdict(list)
        self._found: dict[Mode, dict[Cell, dict[str, float]]] = {}
        for row in rows:
            if (overall := row.values["overall"]) is not None:
                modes = {(fault.code, fault.kind) for fault in row.faults}
                self._runs[row.cell, row.agent].append((overall, modes))

    def without(self, mode: Mode) -> Mapping[Cell, Mapping[str, float]]:
        if mode not in self._found:
            means = self._found[mode] = {}
            for (cell, agent), runs in self._runs.items():
                if scores := [overall for overall, modes in runs if mode not in modes]:
                    means.setdefault(cell, {})[agent] = fmean(scores)
        return self._found[mode]


def failure_modes(rows: Sequence[Row], rivals: Rivals, weighting: Weighting) -> list[FailureMode]:
    """Every mode of one agent's runs, the costliest first."""
    weights = _run_weights(rows, weighting)
    hits: dict[Mode, dict[str, tuple[Row, list[Fault]]]] = defaultdict(dict)
    for row in rows:
        for fault in row.faults:
            if not fault.implied:
                hits[fault.code, fault.kind].setdefault(row.id, (row, []))[1].append(fault)
    ranked = []
    for mode, found in hits.items():
        stage = Counter(faults[0].stage for _, faults in found.values()).most_common(1)[0][0]
        own = [row for row, _ in found.values()]
        shares = [weights[row.cell] for row in own]
        lost = sum(map(mul, shares, _losses(own, stage, rivals.without(mode))))
        docked = sum(map(mul, shares, (_docked(row, stage) for row in own)))
        ranked.append((round(max(lost, 0.0), 6), round(docked, 6), mode, stage))
    # Of modes that go with the same loss: the stage that the rubric docks most, and its error.
    ranked.sort(key=lambda entry: (-entry[0], -entry[1], entry[2][0] is None))
    modes, told = [], defaultdict[Stage, set[str]](set)
    leading = 0
    for lost, docked, mode, stage in ranked:
        found = hits[mode]
        # One story takes one place: `never_checked` and "no pilot" in the same runs, say.
        fresh = len(found.keys() - told[stage]) * 2 > len(found)
        if leads := lost > 0 and fresh and leading < _LEADING:
            told[stage].update(found)
            leading += 1
        recovered = sum(all(f.recovered for f in faults) for _, faults in found.values())
        words, examples = describe(*mode), _examples(found.values(), _EXAMPLES if leads else 1)
        modes.append(
            FailureMode(*mode, stage, *words, len(found), recovered, lost, docked, leads, examples)
        )
    return modes


def _run_weights(rows: Sequence[Row], weighting: Weighting) -> Mapping[Cell, float]:
    """What one run of each cell weighs in the agent's mean."""
    runs = Counter(row.cell for row in rows)
    if weighting == "runs":
        return dict.fromkeys(runs, 1 / max(len(rows), 1))
    tiers = Counter(task for task, _ in runs)
    return {cell: 1 / (count * tiers[cell[0]] * len(tiers)) for cell, count in runs.items()}


def _losses(
    rows: Sequence[Row], stage: Stage, means: Mapping[Cell, Mapping[str, float]]
) -> Iterator[float]:
    """How much more each of an agent's runs might have scored. `means` are without the mode."""
    agent = rows[0].agent
    own = {cell: found[agent] for cell, found in means.items() if agent in found}
    best = {
        cell: max(others)
        for cell, found in means.items()
        if (others := [mean for name, mean in found.items() if name != agent])
    }
    lag = fmean([best[cell] - own[cell] for cell in own if cell in best] or [0.0])
    for row in rows:
        cell, overall = row.cell, row.values["overall"]
        if overall is not None and cell in own:
            yield own[cell] - overall
        elif overall is not None and cell in best:
            yield max(min(best[cell] - lag, 1.0) - overall, _docked(row, stage))
        else:
            yield _docked(row, stage)


def _docked(row: Row, stage: Stage) -> float:
    """What the stage's shortfall takes from Overall, of which Agentic is half."""
    score = row.values[SCORE_OF[stage]]
    return 0.0 if score is None else (1 - score) * WEIGHTS[stage] / 2


def _examples(found: Iterable[tuple[Row, list[Fault]]], count: int) -> list[Example]:
    """The worst runs, of as many different tasks as there are."""
    worst = sorted(found, key=lambda hit: (hit[0].values["overall"] or 0.0, hit[0].id))
    seen: Counter[str] = Counter()
    rounds = []
    for row, _ in worst:
        rounds.append(seen[row.task])
        seen[row.task] += 1
    chosen = (worst[place] for place in sorted(range(len(worst)), key=rounds.__getitem__)[:count])
    return [Example(row.id, row.task, faults[0].turn) for row, faults in chosen]
