"""Rank agents on the cells that they share, for every choice of task, track and tier."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.report.compare import Finding, decide, gap_between
from harness.report.measures import AMOUNTS, COST_PER_QUESTION, MEASURES
from harness.report.pools import FLAGS, grouped
from harness.report.question_statistics import question_estimate
from harness.report.rows import Arm, answer_sample
from harness.report.statistics import Cell, Estimate, Weighting, estimate


@dataclass(frozen=True)
class Entry:
    agent: str
    flags: list[str]
    rank: int | None
    """None for an agent that has too little in common with the others. Its cells are its own."""
    runs: int
    tasks: int
    left_out: int
    """Its runs on cells that another ranked agent lacks."""
    measures: dict[str, Estimate | None]
    pareto: bool = False
    """No ranked agent is both as cheap and as good, and better in one."""
    model: str | None = None
    method: str | None = None
    run_ids: tuple[str, ...] = ()
    """Like `model` and `method`, only in a pool of questions."""

    def mean(self, measure: str) -> float | None:
        found = self.measures[measure]
        return found.mean if found else None

    @property
    def full_cost(self) -> float | None:
        """The mean cost, if that of every run is known. In a pool of questions, of one of them."""
        cost = self.measures.get(COST_PER_QUESTION, self.measures["cost_usd"])
        return cost.mean if cost and cost.runs == self.runs else None


@dataclass(frozen=True)
class Lead:
    first: str
    second: str
    among_models: bool
    """Whether scripted controls were passed over."""
    gap: Finding
    """In Overall, with each task weighing the same."""


@dataclass(frozen=True)
class Board:
    """A part of the scope that is None is not narrowed."""

    track: str | None
    task: str | None
    tier: str | None
    shared_cells: int
    agents: list[Entry]
    questions: int = 0
    """In a pool of questions: how many the ranked agents share."""
    lead: Lead | None = None

    @property
    def ranked(self) -> list[Entry]:
        return [entry for entry in self.agents if entry.rank]

    @property
    def one_task(self) -> bool:
        return all(entry.tasks == 1 for entry in self.agents)


def measured(arm: Arm, cells: Collection[Cell], weighting: Weighting) -> dict[str, Estimate | None]:
    if not _of_questions(arm):
        return {m: estimate(arm.sample(m, cells), weighting, m not in AMOUNTS) for m in MEASURES}
    # Only the accuracy has an interval.
    means = {
        m: estimate(arm.sample(m, cells), weighting, False) for m in (*MEASURES, COST_PER_QUESTION)
    }
    plain = {m: e and Estimate(e.mean, None, None, e.runs, e.tasks) for m, e in means.items()}
    accuracy = question_estimate(answer_sample(arm.rows(cells)), weighting)
    return plain | {"overall": accuracy, "task": accuracy}


def _of_questions(arm: Arm) -> bool:
    return any(rows[0].answers for rows in arm.cells.values())


def board(
    arms: Mapping[str, Arm], weighting: Weighting = "tasks", scope: Collection[Cell] | None = None
) -> Board:
    own = {
        name: {c for c in arm.cells if scope is None or c in scope} for name, arm in arms.items()
    }
    own = {name: cells for name, cells in own.items() if cells}
    scored = {name: set(arms[name].sample("overall", cells)) for name, cells in own.items()}
    ranked, shared = _shared(scored)
    entries = [
        _entry(name, arms[name], shared if name in ranked else cells, cells, weighting)
        for name, cells in own.items()
    ]
    entries.sort(key=lambda e: (e.agent not in ranked, -_score(e), e.agent))
    contest = entries[: len(ranked)]
    entries[: len(ranked)] = [
        replace(
            entry,
            rank=1 + sum(_score(other) > _score(entry) for other in contest),
            pareto=_on_front(entry, contest),
        )
        for entry in contest
    ]
    questions = sum(len(arms[name].cells[c][0].answers) for name in [*ranked][:1] for c in shared)
    return Board(None, None, None, len(shared), entries, questions, _lead(contest, arms, shared))


def _entry(
    name: str, arm: Arm, used: Collection[Cell], own: Collection[Cell], weighting: Weighting
) -> Entry:
    runs, every = (sum(len(arm.cells[cell]) for cell in cells) for cells in (used, own))
    marks = [flag for flag in FLAGS if any(flag in arm.flags[cell] for cell in used)]
    tasks = len({task for task, _ in used})
    entry = Entry(name, marks, None, runs, tasks, every - runs, measured(arm, used, weighting))
    if not _of_questions(arm):
        return entry
    rows = arm.rows(used)
    ids = tuple(row.id for row in rows)
    return replace(entry, model=rows[0].model, method=rows[0].design.lower(), run_ids=ids)


def _lead(
    contest: Sequence[Entry], arms: Mapping[str, Arm], cells: Collection[Cell]
) -> Lead | None:
    """A two-sided test of the first against the second allows for their having been picked."""
    models = [entry for entry in contest if "scripted" not in entry.flags]
    field = models if len(models) > 1 else contest
    if len(field) < 2:
        return None
    first, second = (entry.agent for entry in field[:2])
    gap = decide({"overall": gap_between(arms[second], arms[first], "overall", cells)})["overall"]
    return Lead(first, second, len(field) < len(contest), gap)


def boards(arms: Mapping[str, Arm], weighting: Weighting = "tasks") -> list[Board]:
    """The board of everything, then those of each tier, track and task."""
    tracks = {cell: rows[0].track for arm in arms.values() for cell, rows in arm.cells.items()}
    tasks = sorted({(track, cell[0]) for cell, track in tracks.items()})
    questions = any(map(_of_questions, arms.values()))
    by_track = [] if questions else [(track, None) for track in sorted(set(tracks.values()))]
    found = []
    for track, task in [(None, None), *by_track, *tasks]:
        cells = {c for c, of in tracks.items() if track in (None, of) and task in (None, c[0])}
        whole = replace(board(arms, weighting, cells), track=track, task=task)
        found.append(whole)
        tiers = {} if questions else grouped(cells, lambda cell: cell[1])
        for tier in sorted(tiers):
            part = board(arms, weighting, set(tiers[tier])) if len(tiers) > 1 else whole
            found.append(replace(part, track=track, task=task, tier=tier))
    return found


def _shared(cells: Mapping[str, set[Cell]]) -> tuple[set[str], set[Cell]]:
    """Who is ranked, and on what. An agent tried on few cells does not narrow a field to them."""
    scored = {name: own for name, own in cells.items() if own}
    most = max(map(len, scored.values()), default=0)
    broad = {name: own for name, own in scored.items() if 2 * len(own) >= most}
    field = broad if len(broad) > 1 else scored
    shared = set.intersection(*field.values()) if field else set()
    if not shared:
        return set(), set()
    return {name for name, own in scored.items() if own >= shared}, shared


def _score(entry: Entry) -> float:
    """Rounded, so that the order of a sum breaks no tie."""
    return round(entry.mean("overall") or 0.0, 9)


def _on_front(entry: Entry, contest: Sequence[Entry]) -> bool:
    """Scripted controls are free and know the task, so they would hide every model."""
    points = {
        other.agent: (cost, _score(other))
        for other in contest
        if (cost := other.full_cost) is not None and "scripted" not in other.flags
    }
    if (own := points.get(entry.agent)) is None:
        return False
    return not any(p != own and p[0] <= own[0] and p[1] >= own[1] for p in points.values())
