"""Split runs into pools, within which scores mean the same and may be averaged."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from harness.records.result import RAN_OUTSIDE
from harness.report.measures import counted
from harness.report.rows import EVIDENCE_GRADER, Arm, Row
from harness.stages.grader import RUBRIC_VERSION
from tracks.core.dataset import first_few

KeyT = TypeVar("KeyT", bound=Hashable)
RowT = TypeVar("RowT")

FLAGS = {
    "scripted": "A scripted control, not a model.",
    "outside_sandbox": "The agent's code ran outside the sandbox, where it could read anything.",
    "references_reachable": "The task's references were within the agent's reach.",
    "restricted": "The task is restricted, so its images and text are left out.",
    "recorded": "Its answers were imported, and no model was called here.",
    "writes_code": "It ran in a sandbox and wrote code. Only its task score is shown here.",
    "chose_cases": "The task keeps the cases that this agent or its model failed, among others. "
    "That lowers its score beside those of agents that had no part in the choice.",
}
_MAX_WARNINGS = 8
_ALIKE = attrgetter(
    *("grader", "evidence", "synthetic", "rubric", "profile", "task_version"),
    *("track", "task", "tier"),
)
"""Rows that agree in these are in one pool."""


@dataclass(frozen=True, order=True)
class Basis:
    """What all runs of a pool have in common."""

    grader: str
    evidence: str
    synthetic: bool
    rubric: int
    profile: str = ""
    """Set where a track was scored under several profiles, on all but the commonest."""
    task_version: str = ""
    """Likewise, where a task was run in several versions."""
    direct: str = ""
    """For a pool that is ranked question by question: its track."""

    @property
    def label(self) -> str:
        graded = [
            "evidence grader" if self.grader == EVIDENCE_GRADER else self.grader,
            "observed events" if self.evidence == "events" else "inferred evidence",
            f"rubric {self.rubric}",
        ]
        parts = [
            "Synthetic tasks" if self.synthetic else "Real tasks",
            *([f"{self.direct} questions, by accuracy"] if self.direct else graded),
            f"profile {self.profile}" if self.profile else "",
            f"task version {self.task_version[:12]}" if self.task_version else "",
        ]
        return ", ".join(filter(None, parts))

    @property
    def title(self) -> str:
        """For a reader: only what is out of the ordinary."""
        old = self.rubric != RUBRIC_VERSION and not self.direct
        parts = [
            "Synthetic tasks" if self.synthetic else "Real tasks",
            f"{self.direct} questions put to a model directly" if self.direct else "",
            f"graded by the {self.grader}" if self.grader != EVIDENCE_GRADER else "",
            "graded from code and output alone" if self.evidence != "events" else "",
            f"graded by version {self.rubric} of the rules" if old else "",
            f"scored with the metrics “{self.profile}”" if self.profile else "",
            f"another version of the task ({self.task_version[:12]})" if self.task_version else "",
        ]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Pool:
    basis: Basis
    rows: Sequence[Row]

    @cached_property
    def clean(self) -> list[Row]:
        return [row for row in self.rows if row.clean]

    @cached_property
    def arms(self) -> dict[str, Arm]:
        """Of the clean runs, by agent."""
        return arms_of(self.clean)


def arms_of(rows: Iterable[Row]) -> dict[str, Arm]:
    return {name: Arm(own) for name, own in grouped(rows, lambda row: row.agent).items()}


def grouped(rows: Iterable[RowT], key: Callable[[RowT], KeyT]) -> dict[KeyT, list[RowT]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def split(rows: Sequence[Row]) -> list[Pool]:
    """The pools, first the one that most readers want: evidence grader, real tasks, most runs."""
    once = [row for row in rows if row.grader == EVIDENCE_GRADER]
    profiles = _commonest(((row.track, row.synthetic), row.profile) for row in once)
    versions = _commonest(((row.task, row.synthetic), row.task_version) for row in once)

    def basis(row: Row) -> Basis:
        usual_profile = row.profile == profiles[row.track, row.synthetic]
        usual_version = row.task_version == versions[row.task, row.synthetic]
        return Basis(
            row.grader,
            "events" if row.answers else row.evidence,
            row.synthetic,
            0 if row.answers else row.rubric,
            "" if usual_profile else row.profile or "unknown",
            "" if usual_version else row.task_version or "unknown",
            row.track if row.answers else "",
        )

    examples = {_ALIKE(row): row for row in rows}
    bases = list(dict.fromkeys(map(basis, examples.values())))
    places = {key: bases.index(basis(row)) for key, row in examples.items()}
    found = grouped(rows, lambda row: places[_ALIKE(row)])
    pools = [Pool(bases[place], own) for place, own in found.items()]
    return sorted(pools, key=_precedence)


def _precedence(pool: Pool) -> tuple[bool, bool, bool, int, Basis]:
    basis = pool.basis
    judged = basis.grader != EVIDENCE_GRADER
    return judged, basis.synthetic, bool(basis.direct), -len(pool.rows), basis


def flags(rows: Iterable[Row]) -> list[str]:
    present = {flag for row in rows for flag in row.flags}
    return [flag for flag in FLAGS if flag in present]


def cautions(rows: Sequence[Row]) -> list[str]:
    """What a reader must know before trusting the figures of these runs."""
    notes = []
    for task, own in grouped(
        (r for r in rows if "chose_cases" in r.flags), lambda r: r.task
    ).items():
        names = first_few(sorted({row.agent for row in own}), 10)
        notes.append(
            f"{task} was curated from the failures of these agents or their models: {names}. "
            "That lowers their scores, so a ranking with any other agent is not fair to them."
        )
    for agent, own in sorted(grouped(rows, lambda row: row.agent).items()):
        for flag in ("references_reachable", "outside_sandbox"):
            if count := sum(flag in row.flags for row in own):
                notes.append(f"{agent}, {counted(count, 'run')}: {FLAGS[flag]}")
        if len(models := {row.model or "none" for row in own}) > 1:
            notes.append(f"{agent} names runs of several models: {', '.join(sorted(models))}.")
    warnings = Counter(text for row in rows for text in dict.fromkeys(row.warnings))
    del warnings[RAN_OUTSIDE]  # said above, by agent
    notes += [f"{counted(n, 'run')}: {text}" for text, n in warnings.most_common(_MAX_WARNINGS)]
    if (more := len(warnings) - _MAX_WARNINGS) > 0:
        notes.append(f"{counted(more, 'more warning')}: see runs.csv.")
    return notes


def _commonest(pairs: Iterable[tuple[KeyT, str]]) -> dict[KeyT, str]:
    counts = Counter(pairs)
    return dict(sorted(counts, key=lambda pair: (counts[pair], pair[1])))
