"""Rank agents on the cells that they share, for every choice of task, track and tier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.report.measures import AMOUNTS, COST_PER_QUESTION, MEASURES
from harness.report.pools import flags, grouped
from harness.report.rows import Row, answer_sample, sample
from harness.report.statistics import Cell, Estimate, Weighting, estimate, question_estimate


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
class Board:
    """A part of the scope that is None is not narrowed."""

    track: str | None
    task: str | None
    tier: str | None
    shared_cells: int
    agents: list[Entry]
    questions: int = 0
    """In a pool of questions: how many the ranked agents share."""

    @property
    def ranked(self) -> list[Entry]:
        return [entry for entry in self.agents if entry.rank]

    @property
    def one_task(self) -> bool:
        return all(entry.tasks == 1 for entry in self.agents)


def measured(rows: Sequence[Row], weighting: Weighting) -> dict[str, Estimate | None]:
    if rows and rows[0].answers:
        return _by_question(rows, weighting)
    return {name: estimate(sample(rows, name), weighting, name not in AMOUNTS) for name in MEASURES}


def _by_question(rows: Sequence[Row], weighting: Weighting) -> dict[str, Estimate | None]:
    """Only the accuracy has an interval."""
    means = {
        name: estimate(sample(rows, name), weighting, share=False)
        for name in (*MEASURES, COST_PER_QUESTION)
    }
    accuracy = question_estimate(answer_sample(rows), weighting)
    plain = {name: found and replace(found, low=None, high=None) for name, found in means.items()}
    return plain | {"overall": accuracy, "task": accuracy}


def board(rows: Sequence[Row], weighting: Weighting = "tasks") -> Board:
    agents = grouped(rows, lambda row: row.agent)
    ranked, shared = _shared({name: set(sample(own, "overall")) for name, own in agents.items()})
    entries = []
    for name, own in agents.items():
        used = [row for row in own if row.cell in shared] if name in ranked else own
        tasks, left_out = len({row.task for row in used}), len(own) - len(used)
        entry = Entry(
            name, flags(used), None, len(used), tasks, left_out, measured(used, weighting)
        )
        if used[0].answers:
            ids = tuple(row.id for row in used)
            entry = replace(entry, model=used[0].model, method=used[0].design.lower(), run_ids=ids)
        entries.append(entry)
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
    questions = {row.task: len(row.answers) for row in rows if row.cell in shared}
    return Board(None, None, None, len(shared), entries, sum(questions.values()))


def boards(rows: Sequence[Row], weighting: Weighting = "tasks") -> list[Board]:
    """The board of everything, then those of each tier, track and task."""
    if rows and rows[0].answers:
        tasks = sorted(grouped(rows, lambda row: (row.track, row.task)).items())
        each = (replace(board(own, weighting), track=t, task=id_) for (t, id_), own in tasks)
        return [board(rows, weighting), *each]
    found = []
    places: list[tuple[str | None, str | None, Sequence[Row]]] = [(None, None, rows)]
    places += [
        (track, None, own) for track, own in sorted(grouped(rows, lambda r: r.track).items())
    ]
    places += [
        (*key, own) for key, own in sorted(grouped(rows, lambda r: (r.track, r.task)).items())
    ]
    for track, task, own in places:
        whole = replace(board(own, weighting), track=track, task=task)
        found.append(whole)
        tiers = grouped(own, lambda row: row.tier)
        for tier in sorted(tiers):
            part = board(tiers[tier], weighting) if len(tiers) > 1 else whole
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
