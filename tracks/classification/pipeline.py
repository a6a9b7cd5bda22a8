"""How the scripted controls classify. It runs in the sandbox, through `driver.py`."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

OUTPUT = "label.json"
REPEATED = 8
Array = NDArray[Any]
Finding = tuple[list[str], dict[str, Any]]
_SHOWN = 8
_DIM = 0.26
"""An image that is nowhere brighter than this has lost its top two bits."""
_ENOUGH = 8


def read(case: Path) -> Array:
    """A picture from 0 to 1 by its type, and a volume from its least value to its greatest."""
    if not (case / "image.png").exists():
        import nibabel

        volume: Any = nibabel.load(case / "image.nii.gz")
        voxels = np.nan_to_num(np.asarray(volume.dataobj, dtype=np.float32))
        voxels = voxels.reshape(*(*voxels.shape, 1)[:3], -1)[..., 0]
        return np.asarray((voxels - voxels.min()) / (np.ptp(voxels) or 1))
    with Image.open(case / "image.png") as image:
        if image.mode.startswith("I"):
            deep = np.asarray(image, np.float32)
            return deep / max(float(deep.max()), 1)
        return np.asarray(image if image.mode == "L" else image.convert("RGB"), np.float32) / 255


def sketch(image: Array) -> Array:
    """What a card says of a class: the mean of each ninth of the picture, then two percentiles."""
    flat = image.reshape(*image.shape[:2], -1).mean(2)
    small = Image.fromarray(flat).resize((3, 3), Image.Resampling.BOX)
    return np.append(np.asarray(small), np.percentile(flat, (10, 90)))


def _repaired(image: Array, repair: str) -> Array:
    return {"invert": 1 - image, "brighten": 4 * image}.get(repair, image)


def _picture(job: Any, case: Path) -> Array:
    case = case.with_name(job.fixes.get("filed_under", {}).get(case.name, case.name))
    return _repaired(read(case), job.fixes.get("cases", {}).get(case.name, ""))


def survey(job: Any, cases: list[Path]) -> Finding:
    typical = np.array(list((job.card or {}).get("typical", {}).values()))
    shapes: Counter[tuple[int, ...]] = Counter()
    means: list[float] = []
    odd: dict[str, str] = {}
    for case in cases:
        image = read(case)
        shapes[image.shape] += 1
        means.append(image.mean())
        if len(typical):
            repair = "brighten" if image.max() < _DIM else "invert"
            as_is, after = (
                np.abs(typical - sketch(one)).mean(1).min()
                for one in (image, _repaired(image, repair))
            )
            odd |= {case.name: repair} if after < as_is / 2 else {}
    lines = [
        f"{len(cases)} images, shapes {dict(shapes.most_common(_SHOWN))}",
        f"mean brightness {min(means):.3f} to {max(means):.3f} of 1",
    ]
    if elsewhere := job.cohort.misfiled({case: case / "image.png" for case in cases}):
        return [*lines, f"{len(elsewhere)} lie in another case."], {"filed_under": elsewhere}
    if odd:
        return [*lines, f"{len(odd)} are unlike every class on the card."], {"cases": odd}
    return lines, {}


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    weights = code.load(job.model_dir)
    return lambda image: code.predict(weights, image)


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    names, image = job.facts["classes"], _picture(job, case)
    if model is None:  # without a model, brighter images get later classes
        found = {names[min(int(image.mean() * len(names)), len(names) - 1)]: 1.0}
    elif job.card is None:
        found = dict(zip(names, model(image * 255).tolist(), strict=False))
    else:
        targets = job.fixes.get("targets", job.card["targets"])
        found = dict(zip(targets, model(image).tolist(), strict=True))
    chances = {name: round(found.get(name, 0.0), 4) for name in names}
    label: dict[str, Any] = {"label": max(names, key=lambda name: chances[name])}
    if job.facts["multi_label"]:
        label = {"labels": [name for name in names if chances[name] >= 0.5]}
    out.write_text(json.dumps(label | {"probabilities": chances}))


def _labels(out: Path) -> list[str]:
    written = json.loads(out.read_text())
    return list(written["labels"]) if "labels" in written else [written["label"]]


def review(job: Any, outputs: dict[Path, Path]) -> Finding:
    lines = [f"{case.name}: {out.read_text()[:200]}" for case, out in outputs.items()]
    counts = Counter(name for out in outputs.values() for name in _labels(out))
    return [*lines[:_SHOWN], f"{len(outputs)} outputs: {dict(counts)}"], {}


def audit(job: Any, outputs: dict[Path, Path]) -> Finding:
    """The images that got a label must look like that class on the card, and not like another."""
    typical = (job.card or {}).get("typical", {})
    if len(outputs) < _ENOUGH or "targets" in job.fixes or not typical:
        return [], {}
    seen: dict[str, list[Array]] = {}
    for case, out in outputs.items():
        for name in typical.keys() & _labels(out):
            seen.setdefault(name, []).append(sketch(_picture(job, case)))

    def unlike(given: str, name: str) -> float:
        found, usual = np.mean(seen[given], axis=0), np.array(typical[name])
        return float(np.linalg.norm(found / found.mean() - usual / usual.mean()))

    ratios = {
        (a, b): (unlike(a, b) + unlike(b, a)) / max(unlike(a, a) + unlike(b, b), 1e-9)
        for a, b in itertools.combinations(sorted(seen), 2)
    }
    if min(ratios.values(), default=1) > 0.6:
        return ["Each label's images look as the card says."], {}
    a, b = min(ratios, key=lambda pair: ratios[pair])
    targets = [{a: b, b: a}.get(name, name) for name in job.card["targets"]]
    return [f"By their images, {a} and {b} have changed places."], {"targets": targets}
