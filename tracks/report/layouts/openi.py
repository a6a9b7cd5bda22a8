"""The Indiana University collection from Open-i: an XML file for each study, and PNG images."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from tracks.dataset import Dataset, Request
from tracks.downloads import files_under
from tracks.errors import TaskError
from tracks.images import SUFFIXES
from tracks.report.layouts.common import LeftOut, StudyOptions, study_sample
from tracks.report.sections import tidy
from tracks.text import read_xml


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


def read(request: Request) -> Dataset:
    options = request.parse_options(StudyOptions)
    files = files_under(request.source)
    images = {path.stem.lower(): path for path in files if path.suffix.lower() in SUFFIXES}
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
