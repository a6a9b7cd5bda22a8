"""`prepare` on N and on 10 N made-up cases, in each layout: its CPU time and its peak memory.

    python -m benchmarks.prepare_scale [--cases N] [TRACK/LAYOUT ...]

Each size runs in a process of its own, after a few cases have loaded the libraries.
"""

import argparse
import io
import json
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from tracks.catalog.definitions import Definition
from tracks.catalog.prepare import prepare

MAX_RATIO = 11
SIDE = 256
_NOISE = np.random.default_rng(0).integers(0, 255, (SIDE, SIDE), np.uint8)
_LEGEND = {"0": "background", "1": "kidney"}
_REPORT = "The heart is enlarged. There is no effusion."
_BOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>60</ymax></bndbox>"


@cache
def _bytes(kind: str) -> bytes:
    buffer = io.BytesIO()
    if kind == "png":
        Image.fromarray(_NOISE).save(buffer, "PNG")
    elif kind in ("input", "clean"):
        np.save(buffer, _NOISE + (kind == "input") * _NOISE.T / 8.0)
    else:
        voxels = _NOISE.reshape(64, 64, -1).astype(np.int16)
        if kind == "mask":
            voxels = np.pad(np.ones((8, 8, 8), np.uint8), ((28, 28), (28, 28), (4, 4)))
        return nib.Nifti1Image(voxels, np.eye(4)).to_bytes()
    return buffer.getvalue()


def _put(root: Path, count: int, each: dict, **once) -> None:
    """`each` is written per case, with `#` as its number. In `once`'s names, `_` is a dot."""
    files = [(name.replace("_", "."), content) for name, content in once.items()]
    for number in map(str, range(count)):
        for name, content in each.items():
            own = content.replace("#", number) if isinstance(content, str) else content
            files.append((name.replace("#", number), own))
    for name, content in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def _rows(count: int, row: str) -> list[str]:
    return [row.replace("#", str(number)) for number in range(count)]


def _lines(count: int, heading: str, row: str) -> str:
    return "\n".join([heading, *_rows(count, row)])


def _list(count: int, **row) -> list[dict]:
    return list(map(json.loads, _rows(count, json.dumps(row))))


def _dicom(root: Path, count: int, contours: bool) -> None:
    from benchmarks.round_trips.masks import Scan, write_contours, write_series

    image = np.stack([_NOISE, _NOISE.T][: 1 + contours], -1).astype(np.int16)
    scan, square = Scan(image, image, np.eye(4)), np.array([[9, 9, 0], [30, 9, 0], [30, 30, 0]])
    for number in range(count):
        slices = write_series(scan, root / f"p{number}", np.random.default_rng(0))
        if contours:
            write_contours(scan, slices, root / f"p{number}/rs.dcm", {"kidney": [square]})


def _parquet(root: Path, count: int, **row) -> None:
    import pyarrow
    import pyarrow.parquet

    # Bytes after a PNG's end are ignored, and make each picture a patient of its own.
    rows = [row | {"image": {"bytes": _bytes("png") + b"%d" % n}} for n in range(count)]
    root.mkdir()
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, root / "test.parquet", row_group_size=100)


def _layouts() -> dict:
    png, scan, mask = _bytes("png"), _bytes("scan"), _bytes("mask")
    pictures, asked = {"images/#.png": png}, {"question": "Which organ?", "answer": "organ #"}
    slices = {"input/#.npy": _bytes("input"), "reference/#.npy": _bytes("clean")}
    box = {"class": "cyst", "x1": 10, "y1": 20, "x2": 30, "y2": 60}
    return {
        "segmentation/pairs": lambda root, n: _put(
            root, n, {"images/#.nii": scan, "labels/#.nii": mask}
        ),
        "segmentation/kits": lambda root, n: _put(
            root, n, {"#/imaging.nii": scan, "#/segmentation.nii": mask}
        ),
        "segmentation/structures": lambda root, n: _put(
            root, n, {"#/ct.nii": scan, "#/segmentations/kidney.nii": mask}
        ),
        "segmentation/decathlon": lambda root, n: _put(
            root, n, {"imagesTr/#.nii": scan, "labelsTr/#.nii": mask},
            dataset_json=json.dumps({
                "labels": _LEGEND,
                "training": _list(n, image="imagesTr/#.nii", label="labelsTr/#.nii"),
            }),
        ),
        "segmentation/nnunet": lambda root, n: _put(
            root, n, {"imagesTr/#_0000.nii": scan, "labelsTr/#.nii": mask},
            dataset_json=json.dumps({"labels": _LEGEND}),
        ),
        "segmentation/dicom": lambda root, n: _dicom(root, n, contours=True),
        "segmentation/automedbench": lambda root, n: _put(
            root, n, {"public/#/t2w.nii.gz": scan, "private/#/dseg.nii.gz": mask}
        ),
        "detection/voc": lambda root, n: _put(
            root, n,
            pictures | {"#.xml": f"<annotation><object><name>a</name>{_BOX}</object></annotation>"},
        ),
        # Every patient's files have the same names.
        "detection/yolo": lambda root, n: _put(
            root, n, {"images/p#/a.png": png, "labels/p#/a.txt": "0 .5 .5 .2 .2"},
            data_yaml="names: [cyst]\ntest: test.txt", test_txt=_lines(n, "", "images/p#/a.png"),
        ),
        "detection/coco": lambda root, n: _put(
            root, n, pictures,
            all_json=json.dumps({
                "images": _list(n, id="#", file_name="#.png"),
                "annotations": _list(n, image_id="#", category_id=1, bbox=[10, 20, 20, 40]),
                "categories": [{"id": 1, "name": "cyst"}],
            }),
        ),
        "detection/vindr": lambda root, n: _put(
            root, n, pictures,
            test_csv=_lines(n, "image_id,class_name,x_min,y_min,x_max,y_max", "#,a,1,2,30,60"),
        ),
        "detection/automedbench": lambda root, n: _put(
            root, n,
            {"public/#/image.png": png, "private/#/boxes.json": json.dumps({"boxes": [box]})},
        ),
        "enhancement/dicom": lambda root, n: _dicom(root, n, contours=False),
        "enhancement/nifti": lambda root, n: _put(root, n, {"#.nii": scan}),
        "enhancement/pairs": lambda root, n: _put(root, n, slices),
        "enhancement/automedbench": lambda root, n: _put(
            root, n,
            {"public/#/input.npy": _bytes("input"), "private/#/reference.npy": _bytes("clean")},
        ),
        "vqa/table": lambda root, n: _put(
            root, n, pictures, test_csv=_lines(n, "image,question,answer", "#.png,Which?,organ #")
        ),
        "vqa/table.parquet": lambda root, n: _parquet(root, n, **asked),
        "vqa/slake": lambda root, n: _put(
            root, n, pictures,
            test_json=json.dumps(_list(n, **asked, qid="#", img_name="#.png", q_lang="en")),
        ),
        "vqa/vqa-rad": lambda root, n: _put(root, n, pictures, **{
            "VQA RAD Dataset Public_json":
            json.dumps(_list(n, **asked, qid="#", image_name="#.png", phrase_type="test"))
        }),
        "vqa/automedbench": lambda root, n: _put(root, n, {
            "public/#/a.png": png,
            "public/#/question.json": json.dumps({"question": "Which?", "image": "a.png"}),
            "private/#/answer.json": json.dumps({"answer_text": "organ #"}),
        }),
        "report/table": lambda root, n: _put(
            root, n, pictures, test_csv=_lines(n, "image,report", f"#.png,{_REPORT}")
        ),
        "report/table.parquet": lambda root, n: _parquet(root, n, report=_REPORT),
        "report/openi": lambda root, n: _put(root, n, {
            "CXR#_1.png": png,
            "#.xml": f'<a><AbstractText Label="FINDINGS">{_REPORT}</AbstractText>'
            '<parentImage id="CXR#_1"/></a>',
        }),
        "report/mimic-cxr": lambda root, n: _put(
            root, n, {"p#/s#/a.png": png, "p#/s#.txt": f"FINDINGS: {_REPORT}"}
        ),
        "report/automedbench": lambda root, n: _put(
            root, n, {"public/#/images/a.png": png, "private/#/report.txt": _REPORT}
        ),
    }  # fmt: skip


def _prepare(name: str, source: Path) -> None:
    track, layout = name.removesuffix(".parquet").split("/")
    labels = ("kidney",) if track == "segmentation" else ()
    paired = name in ("enhancement/pairs", "enhancement/automedbench")
    options = {"data_range": 255, "max_drift": 9} if paired else {}
    definition = Definition(id="scale", track=track, layout=layout, labels=labels, options=options)
    prepare(definition, source, source.with_name(f"{source.name}-task"))


def _measure(name: str, few: Path, source: Path) -> tuple[float, float]:
    """CPU seconds, and the peak in MiB. `getrusage` would count the parent's peak too."""
    _prepare(name, few)
    start = time.process_time()
    _prepare(name, source)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.process_time() - start, int(peak[1]) / 1024


def measure(name: str, count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        few, source = Path(scratch, "few"), Path(scratch, "all")
        _layouts()[name](few, 3)
        _layouts()[name](source, count)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            return child.submit(_measure, name, few, source).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(_layouts()))
    parser.add_argument("--cases", type=int, default=100)
    arguments, worst = parser.parse_args(), 0.0
    count = arguments.cases
    print(f"| Layout | {count:,} cases | {10 * count:,} cases | Time | KiB per further case |")
    print("|---|--:|--:|--:|--:|")
    for name in arguments.layouts:
        small, large = measure(name, count), measure(name, 10 * count)
        ratio, growth = large[0] / small[0], (large[1] - small[1]) * 1024 / (9 * count)
        cells = " | ".join(f"{seconds:.1f} s, {peak:.0f} MiB" for seconds, peak in (small, large))
        print(f"| {name} | {cells} | {ratio:.1f}× | {growth:.0f} |", flush=True)
        worst = max(worst, ratio)
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
