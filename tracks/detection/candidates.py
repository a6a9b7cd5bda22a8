"""Fit detectors on the cases set aside: a good one, a weak one, and one for a single class."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from tracks.core.cards import write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Case, Task
from tracks.detection import model as detector
from tracks.detection.boxes import CORNERS, IMAGE, Box, Boxes, DetectionSpec, read_references
from tracks.detection.metrics import average_precisions, count_references, match_all
from tracks.detection.pipeline import quartiles
from tracks.detection.training import Design, train
from tracks.kit.images import read_image

Labelled = tuple[detector.Array, Boxes]
"""An image in 0..1, and its boxes in fractions of it."""
IN_FRACTIONS = "Corners are fractions of the image's width (x) and height (y), from 0 to 1."
COLUMNS = (*CORNERS, "score", "label")
_MAX_CASES = 80
_MAX_SIDE = 640
_GOOD = Design("window-net", cells=8, hidden=48, steps=700)
_WEAK = Design("coarse-net", cells=6, hidden=10, steps=150)
_OTHER = Design("focus-net", cells=8, hidden=24, steps=300)

_CARD = """
A sliding-window detector with {cells}×{cells} cells and {hidden} hidden units. Fitted on \
{fitted} cases that are not in the task. `validation_score` is its mAP at IoU 0.5, over its own \
`targets`, on {held} further cases.

- Input: one upright image as an array, (rows, columns) or (rows, columns, 3), of any size.
- Intensity: it must be scaled to 0..1, so divide 8-bit values by 255. `typical_quartiles` are \
those of the grey values that it was fitted on.
- Output: an array with one row for each box: {columns}. {units}
- Labels: `label` is an index into this card's `targets`.

```python
import numpy as np
from PIL import Image
LOAD

path = os.path.join(os.environ["DATA_DIR"], "case_001", "image.png")
model = load(folder)
rows = predict(model, np.asarray(Image.open(path)) / 255)
```
"""


def fit_candidates(aside: Task[DetectionSpec], models: Path, seed: int) -> list[Candidate]:
    data = [_labelled(case) for case in aside.cases()[:_MAX_CASES]]
    held = max(1, len(data) // 4)
    fitting, validation = data[:-held], data[-held:]
    seen, checked = (count_references(b for _, b in part) for part in (fitting, validation))
    common = [name for name, _ in seen.most_common() if name in checked]
    if not common:
        raise TaskError(
            f"The {len(data)} cases set aside have too few boxes to fit and validate a detector. "
            "Set more aside, or none."
        )
    # A card's labels are its own, as with a published model: not in the order of the task's.
    plans = [(design, aside.spec.classes[::-1]) for design in (_GOOD, _WEAK)]
    if len(aside.spec.classes) > 1:
        plans.append((_OTHER, (common[0],)))
    return [
        _candidate(design, targets, fitting, validation, models, seed, aside.spec)
        for design, targets in plans
    ]


def _labelled(case: Case[DetectionSpec]) -> Labelled:
    image = read_image(case.public / IMAGE)
    width, height = image.size
    boxes = tuple(
        box._replace(x1=box.x1 / width, y1=box.y1 / height, x2=box.x2 / width, y2=box.y2 / height)
        for box in read_references(case)
        if not box.ignore
    )
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    return np.asarray(image, dtype=np.float32) / 255, boxes


def _candidate(
    design: Design,
    targets: Sequence[str],
    fitting: Sequence[Labelled],
    validation: Sequence[Labelled],
    models: Path,
    seed: int,
    spec: DetectionSpec,
) -> Candidate:
    examples = [(image, _rows(boxes, targets)) for image, boxes in fitting]
    weights = train(design, examples, len(targets), seed)
    typical = np.median([quartiles(image) for image, _ in fitting], axis=0)
    return write_fitted(
        models / design.name,
        weights,
        detector,
        fits=set(targets) == set(spec.classes),
        card=_CARD.format(
            **vars(design),
            fitted=len(fitting),
            held=len(validation),
            columns=", ".join(COLUMNS),
            units=IN_FRACTIONS,
        ),
        targets=targets,
        validation_score=_validate(weights, targets, validation),
        expects={
            "orientation": "upright",
            "input_range": [0, 1],
            "typical_quartiles": [round(float(value), 2) for value in typical],
            "columns": COLUMNS,
            "box_units": "fractions",
        },
    )


def _rows(boxes: Boxes, targets: Sequence[str]) -> detector.Array:
    rows = [(*box[1:5], targets.index(box.label)) for box in boxes if box.label in targets]
    return np.array(rows).reshape(-1, 5)


def _validate(weights: detector.Model, targets: Sequence[str], data: Sequence[Labelled]) -> float:
    references, detections = {}, {}
    for number, (image, boxes) in enumerate(data):
        references[str(number)] = [box for box in boxes if box.label in targets]
        rows = detector.predict(weights, image).tolist()
        detections[str(number)] = [Box(targets[int(row[5])], *row[:5]) for row in rows]
    counts = count_references(references.values())
    return fmean(average_precisions(match_all(detections, references), counts).values())
