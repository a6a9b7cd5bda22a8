"""What the readers of reports share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from tracks.core.dataset import Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen, Keyword
from tracks.kit.images import copy_clean
from tracks.report.files import IMAGES, REPORT, fault

_SECTIONS = {"both": ("findings", "impression")}


class StudyOptions(Frozen):
    section: Annotated[Literal["findings", "impression", "both"], Keyword] = "findings"

    @property
    def sections(self) -> tuple[str, ...]:
        return _SECTIONS.get(self.section, (self.section,))


class LeftOut:
    """Studies that make no case, by reason, for the notes that `prepare` prints."""

    def __init__(
        self,
    ) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, reason: str, name: str) -> None:
        self._names.setdefault(reason, []).append(name)

    def notes(self) -> list[str]:
        return [
            f"Left out {reason}: {len(names):,} ({', '.join(names[:3])}{', …' * (len(names) > 3)})."
            for reason, names in self._names.items()
        ]


def view_path(public: Path, number: int) -> Path:
    (public / IMAGES).mkdir(exist_ok=True)
    return public / IMAGES / f"{number:02}.png"


def write_reference(private: Path, text: str, origin: object) -> None:
    if reason := fault(text):
        raise TaskError(f"{origin}: the report holds {reason}. Correct or remove it.")
    (private / REPORT).write_text(text + "\n", encoding="utf-8")


def study_sample(name: str, patient: str, report: Path, text: str, views: Sequence[Path]) -> Sample:
    return Sample(name, patient, report, partial(_write, report, text, views))


def _write(report: Path, text: str, views: Sequence[Path], public: Path, private: Path) -> None:
    for number, view in enumerate(views, 1):
        copy_clean(view, view_path(public, number))
    write_reference(private, text, report)
