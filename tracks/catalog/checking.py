"""Try a task that `prepare` has made, and picture it: a score cannot show a wrong reference."""

from __future__ import annotations

import filecmp
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from tracks.core.base import AnyTrack, CaseScore, SelfCheck
from tracks.core.dataset import Sample, first_few
from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, Task

_PERFECT = 1 - 1e-6
_SCORES_WELL = 0.5
_MIN_PEERS = 5
"""With fewer cases of a label, none of them can be called unusual."""
_DEVIATIONS = 6
"""Median absolute deviations: about four standard deviations of a normal spread."""
_SIZE_FACTOR = 3.0
_PLACE_SHARE = 0.2
"""Of the image's side. Where cases hardly differ, these two keep small differences unnamed."""
_MAX_CASES = 12
_SHEET_WIDTH = 1800
_TILE = (880, 420)
_CAPTION = 24
_GAP = 10


@dataclass(frozen=True)
class Tried:
    """One case's reference, submitted as its output."""

    score: CaseScore
    extents: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Checked:
    reference_score: float
    blind_scores: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def try_case(
    track: AnyTrack, check: SelfCheck[Any, Any] | None, sample: Sample, case: Case[Any]
) -> Tried | None:
    """Raises TaskError for a case that gives away its answer, or whose answer is not valid."""
    where = f"{sample.origin} ({sample.name})"
    shown = [path for path in case.public.rglob("*") if path.is_file()]
    hidden = [path for path in case.private.rglob("*") if path.is_file()]
    copied = any(filecmp.cmp(a, b, shallow=False) for a in shown for b in hidden)
    if leak := "an input is the reference itself" if copied else track.leak(case):
        raise TaskError(f"{where} gives away its answer: {leak}. Correct or remove that case.")
    if check is None:
        return None
    case = Case(check.spec, case.id, case.public, case.private)
    try:
        output = track.check(case, case.private / check.reference)
    except InvalidOutput as error:
        raise TaskError(
            f"{where} has a reference that would be invalid as an output: {error}. Correct it."
        ) from None
    return Tried(track.score_case(case, output), check.extents(case, output))


def check_task(
    track: AnyTrack,
    check: SelfCheck[Any, Any],
    task: Task[Any],
    tried: Mapping[str, Tried],
    names: Mapping[str, str],
) -> Checked:
    """`names` gives each case's name in the download. A task with nothing to find is refused."""
    task = Task(task.root, check.spec)
    extents = {f"{names[key]} ({key})": case.extents for key, case in tried.items()}
    if not any(extents.values()):
        raise TaskError(
            f"None of the {len(tried)} cases to score has anything to find: {check.nothing}. "
            "Check --source, --labels and the split."
        )
    warnings = []
    reference_score = track.pool(task, {key: case.score for key, case in tried.items()})[0]
    scores = {names[key]: case.score.score for key, case in tried.items()}
    short = [name for name, score in scores.items() if score is not None and score < _PERFECT]
    if short or reference_score < _PERFECT:
        warnings.append(
            f"The references themselves score {reference_score:.3f}, so no submission reaches 1."
            + (f" Look at {first_few(short)}." if short else "")
        )
    blind = check.blind_scores(task)
    warnings += [
        f"A submission of {what} scores {score:.2f}. Read every score of this task beside that."
        for what, score in blind.items()
        if score >= _SCORES_WELL
    ]
    seen = {label for case in extents.values() for label in case}
    if absent := [repr(label) for label in check.labels if label not in seen]:
        warnings.append(f"No scored case has {first_few(absent, 20)}. Check --labels.")
    return Checked(reference_score, blind, (*warnings, *_unusual(extents)))


def _unusual(extents: Mapping[str, Mapping[str, Sequence[float]]]) -> Iterator[str]:
    by_label: dict[str, dict[str, Sequence[float]]] = defaultdict(dict)
    for case, labels in extents.items():
        for label, extent in labels.items():
            if extent:
                by_label[label][case] = extent
    for label, cases in by_label.items():
        sizes = {case: math.log(extent[0]) for case, extent in cases.items()}
        far = _far(sizes, math.log(_SIZE_FACTOR))
        if odd := [f"{case}, {math.exp(by):.2g} times the median" for case, by in far.items()]:
            yield f"The size of {label!r} is far from the rest in: {first_few(odd, 10, '; ')}."
        places = (
            _far({case: own[axis] for case, own in cases.items() if len(own) > axis}, _PLACE_SHARE)
            for axis in range(1, max(map(len, cases.values())))
        )
        if odd := list(dict.fromkeys(case for far in places for case in far)):
            yield f"The place of {label!r} is far from the rest in: {first_few(odd, 10, '; ')}."


def _far(values: Mapping[str, float], least: float) -> dict[str, float]:
    """By how much each outlier exceeds the median, the farthest first."""
    if len(values) < _MIN_PEERS:
        return {}
    middle = median(values.values())
    limit = max(least, _DEVIATIONS * median(abs(value - middle) for value in values.values()))
    far = [(case, value - middle) for case, value in values.items() if abs(value - middle) > limit]
    return dict(sorted(far, key=lambda pair: -abs(pair[1])))


def write_contact_sheet(track: AnyTrack, task: Task[Any], path: Path) -> None:
    """Writes nothing for a track that draws no pictures."""
    from PIL import Image, ImageDraw, ImageFont

    from tracks.kit.drawing import with_texts

    tiles = {}
    for case_id in task.case_ids[:_MAX_CASES]:
        if (picture := track.picture(case := task.case(case_id), None)) is not None:
            texts = "\n\n".join(f"{key}: {text}" for key, text in track.texts(case, None).items())
            picture = with_texts(picture, {"text": texts} if texts else {})
            picture.thumbnail(_TILE)
            tiles[case_id] = picture
    if not tiles:
        return
    width = max(tile.width for tile in tiles.values()) + _GAP
    height = max(tile.height for tile in tiles.values()) + _CAPTION + _GAP
    columns = min(len(tiles), _SHEET_WIDTH // width)
    rows = -(-len(tiles) // columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    mark = " (synthetic)" if task.spec.synthetic else ""
    for index, (case_id, tile) in enumerate(tiles.items()):
        x, y = _GAP + index % columns * width, _GAP + index // columns * height
        draw.text((x, y + 2), case_id + mark, fill="black", font=font)
        sheet.paste(tile, (x, y + _CAPTION))
    sheet.save(path, compress_level=3)
