"""Paired differences between two sets of runs, each with a plain verdict."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import permutations
from typing import Any, Literal

from harness.base.errors import UserError
from harness.report.measures import AMOUNTS, COMPARED
from harness.report.pools import Basis, cautions, flags, grouped, split
from harness.report.question_statistics import question_difference
from harness.report.rows import Arm, Row, answer_sample, sample
from harness.report.statistics import (
    ALPHA,
    Cell,
    Difference,
    difference,
    estimate,
    holm,
)

Verdict = Literal["higher", "lower", "about the same", "too few runs to tell", "not tested"]
NEGLIGIBLE = 0.05
"""Two sides are about the same only if the whole interval lies this close to zero."""


@dataclass(frozen=True)
class Finding(Difference):
    p_holm: float | None
    verdict: Verdict

    @property
    def decided(self) -> bool:
        return self.verdict in ("higher", "lower")


@dataclass(frozen=True)
class Side:
    agent: str
    flags: list[str]
    runs: int
    left_out: int
    """Its runs in the pool on cells that the other side lacks."""


@dataclass(frozen=True)
class Comparison:
    basis: Basis
    label: str
    a: Side
    b: Side
    tasks: int
    shared_cells: int
    cautions: list[str]
    differences: dict[str, Finding]
    questions: int = 0
    """Over how many it is paired, in a pool of questions."""


@dataclass(frozen=True)
class Pair:
    """`agent` less `base`. Each table has a correction of its own."""

    base: str
    agent: str
    tasks: int
    questions: int
    by_measure: dict[str, Finding]
    by_task: dict[str, Finding]
    by_error: dict[str, Finding]
    """The share of runs with each kind of error, the largest difference first."""


def decide(family: Mapping[str, Difference | None], main: str = "") -> dict[str, Finding]:
    """A verdict on each difference that could be taken, with Holm's correction over them all.

    On these tasks, `main` is tested alone. It is the question, and the others only explain it.
    """
    gaps = {name: gap for name, gap in family.items() if gap}
    narrow = {name: gap.these_tasks for name, gap in gaps.items()}
    alone = {main: narrow.pop(main)} if main in narrow else {}
    these = decide(alone) | decide(narrow) if gaps else {}
    adjusted = holm({name: gap.p for name, gap in gaps.items() if gap.p is not None})
    found = {}
    for name, gap in gaps.items():
        p = adjusted.get(name)
        fields: dict[str, Any] = {**vars(gap), "p_holm": p, "verdict": _verdict(gap, p)}
        fields["these_tasks"] = these.get(name)
        found[name] = Finding(**fields)
    return found


def findings(a: Sequence[Row], b: Sequence[Row], measures: Sequence[str]) -> dict[str, Finding]:
    """`b` less `a`, by measure."""
    return decide({name: difference(sample(a, name), sample(b, name)) for name in measures})


def gap_between(a: Arm, b: Arm, measure: str, cells: Collection[Cell]) -> Difference | None:
    """`b` less `a`, on cells that both have."""
    if _questions(a, cells):
        return question_difference(answer_sample(a.rows(cells)), answer_sample(b.rows(cells)))
    return difference(a.sample(measure, cells), b.sample(measure, cells))


def _questions(arm: Arm, cells: Collection[Cell]) -> int:
    return sum(len(arm.cells[cell][0].answers) for cell in cells)


def _by_measure(a: Arm, b: Arm, cells: Collection[Cell]) -> dict[str, Finding]:
    measures = ("task",) if _questions(a, cells) else COMPARED
    return decide({name: gap_between(a, b, name, cells) for name in measures}, "overall")


def pairs(arms: Mapping[str, Arm]) -> dict[str, list[Pair]]:
    """For each agent, every other that shares a task and tier with it."""
    found: dict[str, list[Pair]] = {}
    for (base, a), (agent, b) in permutations(arms.items(), 2):
        if cells := a.cells.keys() & b.cells.keys():
            tasks = grouped(sorted(cells), lambda cell: cell[0])
            kinds = sorted({kind for arm in (a, b) for cell in cells for kind in arm.errors[cell]})
            asked = _questions(a, cells)
            errors = decide({kind: gap_between(a, b, kind, cells) for kind in kinds if not asked})
            by_task = decide({t: gap_between(a, b, "overall", own) for t, own in tasks.items()})
            by_error = dict(sorted(errors.items(), key=lambda item: -abs(item[1].mean)))
            pair = Pair(base, agent, len(tasks), asked, _by_measure(a, b, cells), by_task, by_error)
            found.setdefault(base, []).append(pair)
    return found


def headlines(found: Sequence[Pair]) -> dict[str, Finding]:
    """Overall, or the accuracy, by agent; corrected over the agents and not over the measures."""
    return decide({p.agent: p.by_measure.get("task" if p.questions else "overall") for p in found})


def compare(rows: Sequence[Row], a: str, b: str) -> list[Comparison]:
    """One comparison for each pool in which the two agents share a cell."""
    names = sorted({row.agent for row in rows})
    a, b = _known(a, names), _known(b, names)
    if a == b:
        raise UserError(f"Both sides are {a!r}. Name two different agents.")
    pools = split([row for row in rows if row.agent in (a, b)])
    comparisons = []
    for pool in pools:
        own = grouped(pool.clean, lambda row: row.agent)
        cells = {row.cell for row in own.get(a, ())} & {row.cell for row in own.get(b, ())}
        if not cells or all("writes_code" in row.flags for row in pool.rows):
            continue
        used = {name: [row for row in own[name] if row.cell in cells] for name in (a, b)}
        first, second = (
            Side(name, flags(kept), len(kept), len(own[name]) - len(kept))
            for name, kept in used.items()
        )
        comparisons.append(
            Comparison(
                basis=pool.basis,
                label=pool.basis.label,
                a=first,
                b=second,
                tasks=len({task for task, _ in cells}),
                shared_cells=len(cells),
                cautions=cautions(used[a] + used[b]),
                differences=_by_measure(pool.arms[a], pool.arms[b], cells)
                | _amounts(used[a], used[b]),
                questions=sum({row.task: len(row.answers) for row in used[a]}.values()),
            )
        )
    if not comparisons:
        apart = f" Their runs lie in: {'; '.join(p.basis.label for p in pools)}." * (len(pools) > 1)
        raise UserError(
            f"{a!r} and {b!r} share no task and tier that was scored alike.{apart} "
            "Run both on the same tasks, without a probe or --start-at."
        )
    return comparisons


def _amounts(a: Sequence[Row], b: Sequence[Row]) -> dict[str, Finding]:
    """Turns, time and cost, where those of every run are known. They are shown, not tested."""
    found = {}
    for name in ("cost_usd",) if a[0].answers else AMOUNTS:
        x, y = (estimate(sample(side, name), share=False) for side in (a, b))
        if x and y and x.runs + y.runs == len(a) + len(b):
            gap = Difference(x.mean, y.mean, y.mean - x.mean, None, None, None, x.tasks)
            found[name] = Finding(**vars(gap), p_holm=None, verdict="not tested")
    return found


def _known(name: str, names: Sequence[str]) -> str:
    alike = [known for known in names if known.casefold() == name.strip().casefold()]
    if name in names or len(alike) == 1:
        return name if name in names else alike[0]
    offered = get_close_matches(name, names, n=20, cutoff=0)
    raise UserError(
        f"No scored run is by an agent called {name!r}. "
        f"Choose from: {', '.join(map(repr, offered)) or 'none yet'}."
    )


def _verdict(gap: Difference, adjusted: float | None) -> Verdict:
    if adjusted is None or gap.low is None or gap.high is None:
        return "too few runs to tell"
    if adjusted < ALPHA and not gap.low <= 0 <= gap.high:
        return "higher" if gap.mean > 0 else "lower"
    return "about the same" if max(-gap.low, gap.high) <= NEGLIGIBLE else "too few runs to tell"
