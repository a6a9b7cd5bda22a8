"""CPU time and memory of scoring one full-size CT pair, beside MONAI.

    python benchmarks/segmentation_scoring.py [SEGMENTATION.nii.gz]

The reference is a KiTS19 mask. The output is that mask, moved by 3, 2 and 1 voxels. Each side runs
in a process of its own, and is timed from reading the files to the metrics, after its imports.
Ours also validates the output, and computes lesion F1.
"""

from __future__ import annotations

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SAMPLES = Path(os.environ.get("MEDSTAGE_TEST_SHARED") or Path(__file__).parents[2] / "shared")
KITS_MASK = SAMPLES / "data/kits19_labels/case_00000/segmentation.nii.gz"
TARGET_SPEEDUP = {"plain": 80, "float": 50, "stray": 8}
TARGET_MIB = 500
ORGANS = ("100 labels", "the same voxels as one label", "the largest label alone")
METRICS = ("dice", "nsd", "hd95")
Scorer = Callable[[Path, Path], dict[str, float]]


def _make(reference: Path, folder: Path) -> None:
    import nibabel as nib
    import numpy as np

    for name in ("public/case/image.nii.gz", "private/case/mask.nii.gz"):
        (folder / name).parent.mkdir(parents=True)
        shutil.copyfile(reference, folder / name)  # only the image's header is read
    image: Any = nib.load(reference)
    output = np.roll(np.asarray(image.dataobj).astype(np.uint8), (3, 2, 1), axis=(0, 1, 2))
    nib.save(nib.Nifti1Image(output, image.affine), folder / "plain.nii.gz")
    nib.save(nib.Nifti1Image(output.astype(np.float32), image.affine), folder / "float.nii.gz")
    stray = np.random.default_rng(0).integers(output.shape, size=(200, 3))
    output[tuple(stray.T)] = np.arange(200) % 2 + 1
    output[0, 0, 0] = output[-1, -1, -1] = 1
    output[0, -1, 0] = output[-1, 0, -1] = 2
    nib.save(nib.Nifti1Image(output, image.affine), folder / "stray.nii.gz")


def _make_organs(reference: Path, folder: Path) -> None:
    """Three tasks on the CT's grid: 100 ellipsoids; the same as one label; the largest alone.

    Their volumes run from 1 ml to 1.5 l, and sum to about 10 l, much as an adult's organs do.
    """
    import nibabel as nib
    import numpy as np

    image: Any = nib.load(reference)
    spacing, random = np.array(image.header.get_zooms()), np.random.default_rng(0)
    organs, alone = np.zeros(image.shape, np.uint8), np.zeros(image.shape, np.uint8)
    for label, ml in enumerate([1500, 1200, 1200, *np.geomspace(350, 1, 97)], 1):
        stretch = np.exp(random.normal(0, 0.25, 3))
        radii = (ml * 750 / np.pi) ** (1 / 3) * stretch / stretch.prod() ** (1 / 3) / spacing
        radii = np.minimum(radii, np.array(image.shape) / 2 - 5).astype(int)
        corner = random.integers(4, np.array(image.shape) - 2 * radii - 4)
        axes = np.ogrid[tuple(slice(-r, r + 1) for r in radii)]
        inside = sum((axis / r) ** 2 for axis, r in zip(axes, radii, strict=True)) <= 1
        box = tuple(map(slice, corner, corner + 2 * radii + 1))
        organs[box][inside] = label
        alone[box][inside] |= label == 1
    for name, labels in zip(ORGANS, (organs, np.minimum(organs, 1), alone), strict=True):
        moved = np.roll(labels, (3, 2, 1), axis=(0, 1, 2))
        files = {"public/case/image": labels, "private/case/mask": labels, "output": moved}
        for file, voxels in files.items():
            (path := folder / name / f"{file}.nii.gz").parent.mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(voxels, image.affine), path)


def _ours() -> Scorer:
    import tracks.segmentation.metrics  # noqa: F401
    from tracks.core.task import Task
    from tracks.segmentation.spec import SegmentationSpec
    from tracks.segmentation.track import Segmentation

    labels = {label: f"organ {label}" for label in range(1, 101)}
    spec = SegmentationSpec(id="kits", track="segmentation", labels=labels)

    def score(folder: Path, output: Path) -> dict[str, float]:
        track, case = Segmentation(), Task(folder, spec).case("case")
        return track.score_case(case, track.check(case, output)).metrics

    return score


def _monai() -> Scorer:
    import torch
    from monai import metrics
    from monai.transforms import LoadImage

    def score(folder: Path, output: Path) -> dict[str, float]:
        load = LoadImage(dtype=None)
        images = [load(output), load(folder / "private/case/mask.nii.gz")]
        spacing = [float(size) for size in images[1].pixdim]
        # Boolean channels without the background: MONAI's cheapest form of one-hot input.
        pair = [torch.stack([i.as_tensor() == 1, i.as_tensor() == 2])[None] for i in images]
        values = (
            metrics.compute_dice(*pair, include_background=True),
            metrics.compute_surface_dice(*pair, [2, 2], include_background=True, spacing=spacing),
            metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
        )
        return {name: float(value.mean()) for name, value in zip(METRICS, values, strict=True)}

    return score


def _child(job: str, first: Path, second: Path) -> dict[str, float]:
    if job.startswith("make"):
        (_make if job == "make" else _make_organs)(first, second)
        return {}
    score = {"ours": _ours, "monai": _monai}[job]()
    imported = time.process_time()
    values = score(first, second)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "cpu_seconds": time.process_time() - imported,
        "import_seconds": imported,
        "peak_mib": peak / (1 << 20 if sys.platform == "darwin" else 1 << 10),
        **{name: values[name] for name in METRICS},
    }


def _spawn(job: str, first: Path, second: Path) -> Any:
    command = [sys.executable, "-W", "ignore", __file__, "--child", job, str(first), str(second)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def measure(reference: Path = KITS_MASK) -> dict[str, Any]:
    """For each kind of output: both sides' figures, the speed-up, and whether the targets hold."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _spawn("make", reference, folder)
        for kind, target in TARGET_SPEEDUP.items():
            ours, monai = (_spawn(s, folder, folder / f"{kind}.nii.gz") for s in ("ours", "monai"))
            speedup = monai["cpu_seconds"] / ours["cpu_seconds"]
            difference = max(abs(ours[name] / monai[name] - 1) for name in METRICS)
            results[kind] = {
                "ours": ours,
                "monai": monai,
                "speedup": speedup,
                "relative_difference": difference,
                "met": speedup >= target and ours["peak_mib"] < TARGET_MIB and difference < 1e-5,
            }
    return results


def measure_labels(reference: Path = KITS_MASK) -> dict[str, float]:
    """Our CPU seconds for each of `ORGANS`."""
    with tempfile.TemporaryDirectory() as scratch:
        _spawn("make organs", reference, Path(scratch))
        tasks = {name: Path(scratch, name) for name in ORGANS}
        return {n: _spawn("ours", t, t / "output.nii.gz")["cpu_seconds"] for n, t in tasks.items()}


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--child"]:
        print(json.dumps(_child(arguments[1], Path(arguments[2]), Path(arguments[3]))))
        return
    reference = Path(arguments[0]) if arguments else KITS_MASK
    if not reference.is_file():
        sys.exit(f"{reference} is missing. Give a KiTS19 segmentation.nii.gz as the argument.")
    print(
        "| Output | medstage | MONAI | Speed-up | Values differ by | Target |\n" + "|---" * 6 + "|"
    )
    for kind, row in measure(reference).items():
        sides = [
            f"{row[s]['cpu_seconds']:.2f} s, {row[s]['peak_mib']:.0f} MiB"
            for s in ("ours", "monai")
        ]
        print(
            f"| {kind} | {' | '.join(sides)} | {row['speedup']:.1f}× | "
            f"{row['relative_difference']:.0e} | {'met' if row['met'] else 'missed'} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
