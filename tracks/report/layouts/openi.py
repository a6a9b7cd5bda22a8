"""The Indiana University collection from Open-i: XML files, or Kaggle's two tables, and images."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.kit.downloads import files_under
from tracks.kit.images import SUFFIXES
from tracks.kit.text import read_table, read_xml
from tracks.report.files import tidy
from tracks.report.layouts.common import LeftOut, StudyOptions, study_sample

_REPORTS, _PROJECTIONS = "indiana_reports.csv", "indiana_projections.csv"


def _parse(path: Path) -> Element:
    root = read_xml(path)
    if root.find(".//abstracttext") is None:
        raise TaskError(f"{path} is not an Open-i report: it has no AbstractText. Remove it.")
    return root


def _text(root: Element, sections: tuple[str, ...]) -> str:
    parts = (
        "".join(part.itertext())
        for name in sections
        for part in root.iterfind(".//abstracttext")
        if part.get("Label", "").strip().lower() == name
    )
    return tidy("\n\n".join(parts))


def _from_kaggle(
    request: Request, files: list[Path], reports: Path, sections: tuple[str, ...]
) -> Dataset:
    named = {path.name.lower(): path for path in files}
    if _PROJECTIONS not in named:
        raise TaskError(f"{reports.with_name(_PROJECTIONS)} is missing. Download it.")
    listed = defaultdict(list)
    rows = [row.cells for row in read_table(named[_PROJECTIONS], ["uid", "filename"])]
    for cells in sorted(rows, key=lambda cells: cells.get("projection", "").lower() == "lateral"):
        listed[cells["uid"]].append(cells["filename"])
    samples: list[Sample] = []
    left_out = LeftOut()
    for row in read_table(reports, ["uid", *sections]):
        uid, text = row.cells["uid"], tidy("\n\n".join(row.cells[name] for name in sections))
        views = [named[name.lower()] for name in listed[uid] if name.lower() in named]
        if not listed[uid]:
            left_out.add("reports that list no image", uid)
        elif not any(map(str.isalnum, text)):
            left_out.add(f"reports without {' or '.join(sections)}", uid)
        elif not views:
            request.reject(uid, f"{request.source} lacks the image {listed[uid][0]}. Download it.")
        else:
            samples.append(study_sample(uid, uid, reports, text, views))
            for name in (name for name in listed[uid] if name.lower() not in named):
                left_out.add("missing views of studies that have another", name)
    return Dataset(samples, notes=left_out.notes())


def read(request: Request) -> Dataset:
    options = request.parse_options(StudyOptions)
    files = files_under(request.source)
    tables = [path for path in files if path.name.lower() == _REPORTS]
    if tables and not any(path.suffix.lower() == ".xml" for path in files):
        return _from_kaggle(request, files, tables[0], options.sections)
    pictures = (path for path in files if path.suffix.lower() in SUFFIXES)
    images = {path.stem.lower().removesuffix(".dcm"): path for path in pictures}
    unclaimed = {stem: path for stem, path in images.items() if re.match(r"cxr\d+_", stem)}
    samples, left_out = [], LeftOut()
    for report in request.each("Reading reports", [p for p in files if p.suffix.lower() == ".xml"]):
        with request.guard(report.stem):
            root = _parse(report)
            listed = [image.get("id", "").strip() for image in root.iterfind(".//parentimage")]
            views = [images[name.lower()] for name in listed if name.lower() in images]
            for name in listed:
                unclaimed.pop(name.lower(), None)
            text = _text(root, options.sections)
            if not listed:
                left_out.add("reports that list no image", report.name)
            elif not views:
                raise TaskError(f"{report} lists {listed[0]}.png, which is missing. Download it.")
            elif not any(map(str.isalnum, text)):
                left_out.add(f"reports without {' or '.join(options.sections)}", report.name)
            else:
                samples.append(study_sample(report.stem, report.stem, report, text, views))
                for name in (name for name in listed if name.lower() not in images):
                    left_out.add("missing views of studies that have another", f"{name}.png")
    for path in unclaimed.values():
        request.reject(path.stem, f"{path} has no XML report under {request.source}. Download it.")
    return Dataset(samples, notes=left_out.notes())
