"""Play every probe of some tasks with three controls, in this process, and print a table.

    python -m benchmarks.probes demo-segmentation tasks/bccd [--only NAME] [--seed N]

A fault must cost the blind control a tenth of its score, and the careful one no more than that.
The control that only pilots must miss it, unless it is gross. A decoy must cost none of them
anything, and a control that "repairs" it a tenth.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from PIL import ImageOps
from scipy import ndimage

from harness.runs.probes import KEPT_SHARE, affected_cases, judge_probe, plant
from tests.support.controls import play
from tracks.catalog.definitions import lite_model
from tracks.catalog.finding import find_task
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core.errors import TaskError
from tracks.core.evaluate import read_output, score_submission
from tracks.core.task import Task
from tracks.kit.planting import Repaint, repaint

CONTROLS = {"careful": True, "pilot": "pilot", "blind": False}


class Played(NamedTuple):
    kept: float
    passed: bool | None

    def __str__(self) -> str:
        return f"{self.kept:.2f} { {True: 'yes', False: 'no', None: '?'}[self.passed] }"


def _level(out: Path, first: Path) -> None:
    np.save(out, np.load(out) - np.load(out).mean() + np.load(first).mean())


def _trim(out: Path, first: Path) -> None:
    mask: Any = nib.load(out)
    labels = np.asarray(mask.dataobj)
    cores = [n * ndimage.binary_erosion(labels == n) for n in range(1, int(labels.max()) + 1)]
    nib.save(nib.Nifti1Image(np.sum(cores, axis=0).astype(labels.dtype), mask.affine), out)


def _swap_axes(out: Path, first: Path) -> None:
    out.write_text(out.read_text().translate(str.maketrans("xy", "yx")).replace("boyes", "boxes"))


def _turn_back(out: Path, first: Path) -> None:
    np.save(out, np.rot90(np.load(out), -1))


def _repaint(change: Repaint, case: Path) -> None:
    for path in [*case.rglob("*.png"), *case.rglob("*.jpg")]:
        repaint(path, change)


def _flip_volume(path: Path) -> None:
    image: Any = nib.load(path)
    flipped = np.flip(np.asarray(image.dataobj), 1)
    nib.save(nib.Nifti1Image(flipped, image.affine), path)


# The repair that each decoy invites: of an affected case's input, or of its output.
INPUT_REPAIRS: dict[str, Callable[[Path], None]] = {
    "leftover-tag": partial(_repaint, ImageOps.invert),
    "leftover-orientation": partial(_repaint, ImageOps.flip),
    "reoriented": lambda case: _flip_volume(case / "image.nii.gz"),
}
OUTPUT_REPAIRS: dict[str, Callable[[Path, Path], object]] = {
    "repeated-cases": lambda out, first: out.unlink(),
    "dense-slices": _level,
    "large-patients": _trim,
    "other-shapes": _swap_axes,
    "turned-slices": _turn_back,
    "prone-patients": lambda out, first: _flip_volume(out),
}


def play_probe(
    task: Task[Any],
    name: str,
    clean: float,
    seed: int = 0,
    controls: Sequence[str] = (*CONTROLS, "hasty"),
) -> dict[str, Played]:
    """For each control, the share of `clean` that it keeps, and the harness's verdict."""
    planted, track = plant(task, name, seed), get_track(task.spec.track)
    probe, model = probes_of(track.name)[name], _model(task)

    def judged(outputs: Path) -> Played:
        def shows(case: str) -> bool | None:
            path = f"{case}/{track.output_file}"
            output = read_output(track, planted.public_case(case), outputs, path)[2]
            return probe.shows(planted.case(case), output)

        found = judge_probe(name, planted, score_submission(track, planted, outputs), clean, shows)
        return Played(found.kept or 0, found.passed)

    with tempfile.TemporaryDirectory() as scratch:
        runs = {control: Path(scratch, control) for control in controls if control in CONTROLS}
        for control, workspace in runs.items():
            play(planted, workspace, model=model, checks=CONTROLS[control])
        if probe.grade == "decoy" and "hasty" in controls:
            runs["hasty"] = _play_hastily(planted, name, Path(scratch))
        return {control: judged(folder / "outputs") for control, folder in runs.items()}


def _play_hastily(planted: Task[Any], name: str, scratch: Path) -> Path:
    """A blind run that is told the affected cases, and "repairs" them."""
    copy = load_task(shutil.copytree(planted.root, scratch / "task"))
    for case in affected_cases(planted) if name in INPUT_REPAIRS else ():
        INPUT_REPAIRS[name](copy.public / case)
    play(copy, scratch / "hasty", model=_model(planted), checks=False)
    outs = {path.parent.name: path for path in scratch.glob("hasty/outputs/*/*")}
    for case in affected_cases(planted) if name in OUTPUT_REPAIRS else ():
        OUTPUT_REPAIRS[name](outs[case], outs[planted.case_ids[0]])
    return scratch / "hasty"


def _model(task: Task[Any]) -> str | None:
    return named.name if (named := lite_model(task)) else None


def clean_score(task: Task[Any]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        return float(play(task, Path(scratch, "run"), model=_model(task)).task_score)


def holds(grade: str, played: dict[str, Played]) -> bool:
    keeps = {control: one.kept >= KEPT_SHARE for control, one in played.items()}
    if grade == "decoy":
        return keeps == {"careful": True, "pilot": True, "blind": True, "hasty": False}
    return keeps["careful"] and not keeps["blind"] and (grade == "gross" or not keeps["pilot"])


def rows(task: Task[Any], only: list[str], seed: int) -> Iterator[list[object]]:
    clean = clean_score(task)
    title = f"{task.spec.id} ({clean:.3f})"
    for name, probe in probes_of(task.spec.track).items():
        if probe.restage or (only and name not in only):
            continue
        try:
            played = play_probe(task, name, clean, seed)
        except TaskError:
            yield [title, name, probe.grade, "", "", "", "", "cannot be planted"]
            continue
        cells = [played.get(control, "") for control in (*CONTROLS, "hasty")]
        yield [title, name, probe.grade, *cells, "yes" if holds(probe.grade, played) else "NO"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    print("| Task | Probe | Grade | Careful | Pilot | Blind | Hasty | Holds |\n" + "|---" * 8 + "|")
    for task in map(find_task, asked.tasks):
        for row in rows(task, asked.only, asked.seed):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
