"""What the readers of question tables share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tracks.core.dataset import Sample
from tracks.kit.questions.files import Question, Reference, write_case
from tracks.kit.questions.rows import reference_of
from tracks.kit.table_images import copy_image
from tracks.kit.tables import Picture, Record


def question_sample(
    record: Record,
    *,
    name: str,
    patient: str,
    test: bool | None,
    answer: str,
    images: Sequence[Picture],
    folders: Sequence[Path],
    options: dict[str, str] | None = None,
) -> Sample:
    """Only the question, its options and its images' pixels become public."""
    names = tuple(f"image_{number}.png" for number in range(1, len(images) + 1))
    question = Question(record.required("question"), names, options or {})
    reference = reference_of(record, answer, options or {})
    write = partial(_write, record, question, reference, images, folders)
    return Sample(name, patient, record.table, write, test)


def _write(
    record: Record,
    question: Question,
    reference: Reference,
    images: Sequence[Picture],
    folders: Sequence[Path],
    public: Path,
    private: Path,
) -> None:
    for image, name in zip(images, question.images, strict=True):
        copy_image(record, image, folders, public / name)
    write_case(public, private, question, reference)
