"""How good an agent's checking is: the faults that it catches, and the decoys that it spares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from harness.report.pools import grouped
from harness.report.rows import Row
from harness.report.statistics import Cell, Estimate, estimate
from tracks.core.base import GRADES

NO_PROBE = "none"


@dataclass(frozen=True)
class GradeSummary:
    grade: str
    """`none` stands for the agent's clean runs of the same tasks and tiers."""
    runs: int
    passed: int
    known: int
    share: Estimate | None
    """Of faults caught, or of decoys left alone. Every probe of a task weighs the same."""
    turns: Estimate | None
    cost_usd: Estimate | None


def by_grade(rows: Sequence[Row]) -> list[GradeSummary]:
    """Empty for an agent that met no probe."""
    graded = grouped((row for row in rows if row.grade and not row.start_at), lambda r: r.grade)
    cells = {row.cell for own in graded.values() for row in own}
    groups: dict[str, Sequence[Row]] = {grade: graded.get(grade, ()) for grade in GRADES}
    groups[NO_PROBE] = [row for row in rows if row.clean and row.cell in cells]
    return [_summary(grade, own) for grade, own in groups.items() if own]


def _summary(grade: str, rows: Sequence[Row]) -> GradeSummary:
    known = [row.caught for row in rows if row.caught is not None]
    return GradeSummary(
        grade,
        len(rows),
        sum(known),
        len(known),
        _estimate(rows, [row.caught for row in rows], share=True),
        *(_estimate(rows, [row.values[name] for row in rows]) for name in ("turns", "cost_usd")),
    )


def _estimate(
    rows: Sequence[Row], values: Sequence[float | None], share: bool = False
) -> Estimate | None:
    """Repeats of one probe are not independent, so a task's probe is the unit."""
    sample: dict[Cell, list[float]] = {}
    for row, value in zip(rows, values, strict=True):
        if value is not None:
            sample.setdefault((f"{row.task} {row.probe}", row.tier), []).append(float(value))
    return estimate(sample, share=share)
