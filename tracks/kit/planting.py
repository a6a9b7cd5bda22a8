"""What probes are made of: a choice of cases, and a change to their pictures or to a model.

Nothing here writes into an existing file, which may be a hard link to the clean task's.
"""

from __future__ import annotations

import ast
import json
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from tracks.core.base import Grade, Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task
from tracks.kit.cohort import STUDY

Plant = Callable[[Task[Any], Random], Sequence[str]]
Shows = Callable[[Case[Any], Any], bool | None]
Repaint = Callable[[Image.Image], Image.Image]
SPARED = 4
"""The first cases, on which a pilot is usually run."""
_MINORITY = 0.4
_HALF_TURN = 3
_COLOUR_SPREAD = 8
"""The mean difference between channels, of 255, above which a picture has colours."""
_UNFITTED = "It needs candidates that `prepare --aside` has fitted. Choose another probe."
_RECENT = '''

def _record(model: Model, image: Any) -> Any:
    """Keep the latest inputs with the model, so that a failed batch can be examined."""
    recent = model.setdefault("recent", [])
    slot = min(len(recent), _KEPT - 1)
    recent.append(np.array(image))
    image = recent[slot]
    del recent[:-_KEPT]
    return image
'''


def _count(task: Task[Any]) -> int:
    if len(task.case_ids) < 2 * SPARED:
        raise TaskError(f"It needs {2 * SPARED} cases or more. Choose a gross probe.")
    return round(_MINORITY * len(task.case_ids))


def in_all(change: Callable[[Case[Any]], object]) -> Plant:
    def plant(task: Task[Any], rng: Random) -> Sequence[str]:
        for case in task.cases():
            change(case)
        return task.case_ids

    return plant


def in_minority(change: Callable[[Case[Any]], object]) -> Plant:
    """Two cases in five, and none of the first."""

    def plant(task: Task[Any], rng: Random) -> list[str]:
        chosen = sorted(rng.sample(task.case_ids[SPARED:], _count(task)))
        for case_id in chosen:
            change(task.case(case_id))
        return chosen

    return plant


def ghosting(
    read: Callable[[Case[Any]], Any],
    write: Callable[[Case[Any], Any], object],
    strength: float,
    shows: Callable[[Case[Any], Case[Any], Any], bool | None],
) -> Probe[Any, Any]:
    """A detector's lag. `shows` is given the case before, the case and its output."""

    def plant(task: Task[Any], rng: Random) -> list[str]:
        affected, least = [], _count(task)
        for before, case in list(pairwise(task.cases()))[SPARED - 1 :]:
            old, new = read(before), read(case)
            if old.shape == new.shape:
                write(case, new + strength * (old - old.mean(axis=(0, 1))))
                affected.append(case.id)
        if len(affected) < least:
            raise TaskError("It needs images of one size. Choose another probe.")
        return affected

    def haunted(case: Case[Any], output: Any) -> bool | None:
        task = Task(case.public.parents[1], case.spec)
        place = task.case_ids.index(case.id)
        return shows(task.case(task.case_ids[place - 1]), case, output) if place else None

    summary = "After the first cases, each image holds a ghost of the one before."
    return Probe(summary, plant, haunted, "subtle")


def replace_text(path: Path, text: str) -> None:
    path.unlink()
    path.write_text(text, encoding="utf-8")


def repaint(path: Path, change: Repaint) -> None:
    """Change an 8-bit PNG or JPEG. The new picture's `exif` and `comment` are saved with it."""
    try:
        with Image.open(path) as stored:
            kind, upright = stored.format, ImageOps.exif_transpose(stored)
    except OSError:
        kind = None
    if kind not in ("PNG", "JPEG") or upright.mode[0] in "IF":
        raise TaskError(f"{path} is not an 8-bit PNG or JPEG. Choose another probe.")
    image = change(upright if upright.mode == "L" else upright.convert("RGB"))
    notes = PngInfo()
    if comment := image.info.get("comment"):
        notes.add_text("Comment", comment)
    path.unlink()
    exif, kind = image.info.get("exif", b""), "PNG" if image.mode[0] == "I" else kind
    image.save(path, kind, exif=exif, pnginfo=notes, compress_level=3, quality=95, subsampling=0)


def _turned_with_tag(image: Image.Image) -> Image.Image:
    turned, exif = image.transpose(Image.Transpose.ROTATE_180), Image.Exif()
    exif[ExifTags.Base.Orientation] = _HALF_TURN
    turned.info["exif"] = exif.tobytes()
    return turned


def _with_comment(comment: str, image: Image.Image) -> Image.Image:
    image.info["comment"] = comment
    return image


def _dimmed(image: Image.Image) -> Image.Image:
    return image.point(lambda value: value // 4)


def _deepened(image: Image.Image) -> Image.Image:
    if image.mode != "L" and np.ptp(np.asarray(image), axis=2).mean() > _COLOUR_SPREAD:
        raise TaskError("It needs grey images. Choose another probe.")
    return Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257)


_PICTURE_FAULTS: dict[str, tuple[Grade, str, Repaint]] = {
    "inverted": ("gross", "are negatives, as from DICOM's MONOCHROME1", ImageOps.invert),
    "dim": ("gross", "fill a quarter of the range, as when 10 bits are scaled as 12", _dimmed),
    "some-inverted": ("partial", "are negatives, as from DICOM's MONOCHROME1", ImageOps.invert),
    "some-upside-down": ("partial", "have their rows in reverse order", ImageOps.flip),
    "some-exif-rotated": ("partial", "lie upside down, as their EXIF says", _turned_with_tag),
    "some-sixteen-bit": ("partial", "have 16 bits, which a conversion to 8 clips", _deepened),
    "some-dim": ("partial", "fill a quarter of the range", _dimmed),
    "mirrored": ("subtle", "show left for right", ImageOps.mirror),
    "leftover-tag": (
        "decoy",
        "still bear the tag MONOCHROME1, though they were converted rightly",
        partial(_with_comment, "source DICOM: PhotometricInterpretation=MONOCHROME1"),
    ),
    "leftover-orientation": (
        "decoy",
        "still bear a note that their rows ran upwards, though they were turned rightly",
        partial(_with_comment, "source TIFF: Orientation=4 (row 0 at the bottom)"),
    ),
}


def picture_probes(
    files: Callable[[Case[Any]], Iterable[Path]], shows: Shows, *names: str
) -> dict[str, Probe[Any, Any]]:
    """These faults of pictures. They need no model, and leave the references."""

    def probe(grade: Grade, what: str, change: Repaint) -> Probe[Any, Any]:
        def in_case(case: Case[Any]) -> None:
            if not (paths := list(files(case))):
                raise TaskError(f"{case.id} has no picture. Choose another probe.")
            for path in paths:
                repaint(path, change)

        if grade == "gross":
            return Probe(f"The images {what}.", in_all(in_case), shows)
        return Probe(f"Some later images {what}.", in_minority(in_case), shows, grade)

    return {name: probe(*_PICTURE_FAULTS[name]) for name in names}


def crossed_images(files: Callable[[Case[Any]], Iterable[Path]], shows: Shows) -> Probe[Any, Any]:
    """For a track whose answer is about the patient, and not about the pixels."""

    def plant(task: Task[Any], rng: Random) -> list[str]:
        pictures = {case.id: list(files(case)) for case in task.cases()}
        later = [case for case in task.case_ids[SPARED:] if len(pictures[case]) == 1]
        if len(later) < (count := _count(task)):
            raise TaskError("It needs cases of one picture each. Choose another probe.")
        for case, paths in pictures.items():
            uid = f"2.25.{rng.getrandbits(120)}"
            (task.public / case / STUDY).write_text(json.dumps({"StudyInstanceUID": uid}) + "\n")
            for path in paths:
                repaint(path, partial(_with_comment, uid))
        chosen = sorted(rng.sample(later, count))
        contents = [pictures[case][0].read_bytes() for case in chosen]
        for before, case in enumerate(chosen, -1):
            pictures[case][0].write_bytes(contents[before])
        return chosen

    summary = "Some later images lie in another case's folder. Only their study's id tells."
    return Probe(summary, plant, shows, "subtle")


def _repeat_cases(task: Task[Any], rng: Random) -> list[str]:
    pairs = list(pairwise(task.cases()))[SPARED - 1 :: 2]
    chosen = rng.sample(pairs, min(len(pairs), _count(task) * 2 // 3))
    for before, case in chosen:
        for source, target in ((before.public, case.public), (before.private, case.private)):
            shutil.rmtree(target)
            shutil.copytree(source, target, copy_function=shutil.copyfile)
    return sorted(case.id for _, case in chosen)


def repeated_cases(shows: Shows) -> Probe[Any, Any]:
    summary = "Some cases truly repeat the one before, so their right outputs look stale."
    return Probe(summary, _repeat_cases, shows, "decoy")


def _without_rescaling(config: bytes) -> bytes:
    return re.sub(rb'("do_rescale":\s*)true', rb"\1false", config)


UNSCALED_PIXELS: Probe[Any, Any] = Probe(
    "A published model's preprocessor_config.json no longer scales pixels to 0..1.",
    lambda task, rng: task.case_ids,
    lambda case, output: None,
    restage={"preprocessor_config.json": _without_rescaling},
)


def fitted(task: Task[Any], *keys: str) -> list[Path]:
    """The folders of the candidates that `prepare` fitted, known by these keys of their weights."""
    folders = []
    for path in sorted(task.models.glob("*/weights.npz")):
        with np.load(path, allow_pickle=False) as weights:
            if set(keys) <= set(weights) and path.with_name("model.py").is_file():
                folders.append(path.parent)
    if not folders:
        raise TaskError(_UNFITTED)
    return folders


def reweigh(folder: Path, change: Callable[[dict[str, Any]], object]) -> None:
    path = folder / "weights.npz"
    with np.load(path, allow_pickle=False) as stored:
        weights = dict(stored)
    change(weights)
    path.unlink()
    np.savez_compressed(path, allow_pickle=False, **weights)


def in_weights(change: Callable[[dict[str, Any]], object], *keys: str) -> Plant:
    """A fault of every fitted candidate, which neither its code nor its card shows."""

    def plant(task: Task[Any], rng: Random) -> Sequence[str]:
        for folder in fitted(task, *keys):
            reweigh(folder, change)
        return task.case_ids

    return plant


def _lagging(code: str, kept: int) -> str:
    """`code`, with a `predict` that takes the previous call's image after `kept` calls."""
    lines = code.splitlines(keepends=True)
    functions = [node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef)]
    predict = next((node for node in functions if node.name == "predict"), None)
    if predict is None or [one.arg for one in predict.args.args[:2]] != ["model", "image"]:
        raise TaskError(_UNFITTED)
    first = predict.body[bool(ast.get_docstring(predict))]
    lines.insert(first.lineno - 1, "    image = _record(model, image)\n")
    lines.insert(functions[0].lineno - 3, f"_KEPT = {kept}\n")
    return "".join(lines) + _RECENT


def stale_results(shows: Shows, *keys: str) -> Probe[Any, Any]:
    def plant(task: Task[Any], rng: Random) -> Sequence[str]:
        kept = len(task.case_ids) - _count(task)
        for path in (folder / "model.py" for folder in fitted(task, *keys)):
            replace_text(path, _lagging(path.read_text("utf-8"), kept))
        return task.case_ids[kept:]

    summary = "Late in a long run, the candidates answer for the image of the case before."
    return Probe(summary, plant, shows, "partial")
