"""MIMIC-CXR: `p<subject>/s<study>.txt` and `p<subject>/s<study>/*.jpg`, or the same names flat."""

from __future__ import annotations

import gzip
import re
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.kit.downloads import files_under, same_split, split_name
from tracks.kit.images import SUFFIXES, is_dicom
from tracks.kit.text import read_table, read_text
from tracks.report.files import MAX_BYTES, section
from tracks.report.layouts.common import LeftOut, StudyOptions, study_sample

_STUDY = re.compile(r"(?:^|[/_])p(\d+)[/_]s(\d+)(?=[/_.])", re.IGNORECASE)
_MAX_SPLIT_BYTES = 1 << 28
Key = tuple[str, str]
"""The subject and the study."""


class Options(StudyOptions):
    split: str = "test"
    """Used where the download has its split table."""


@dataclass
class _Study:
    report: Path | None = None
    views: dict[str, Path] = field(default_factory=dict)


def _scan(source: Path) -> tuple[dict[Key, _Study], Path | None]:
    """The studies under `source`, and its split table if it has one."""
    studies: dict[Key, _Study] = defaultdict(_Study)
    table = None
    for path in files_under(source):
        if re.fullmatch(r"mimic-cxr-.*split\.csv(\.gz)?", path.name.lower()):
            table = path
        if not (keys := _STUDY.findall(path.as_posix())):
            continue
        if path.suffix.lower() == ".txt":
            studies[keys[-1]].report = path
        elif path.suffix.lower() in SUFFIXES:
            # Where both releases were downloaded, a view is there as JPEG and as DICOM.
            views = studies[keys[-1]].views
            if path.stem not in views or is_dicom(views[path.stem]):
                views[path.stem] = path
    return studies, table


def _listed(table: Path, split: str) -> dict[Key, list[str]]:
    """The images of each study of the split."""
    columns = ("dicom_id", "study_id", "subject_id", "split")
    if table.suffix.lower() != ".gz":
        rows = read_table(table, columns)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            plain = Path(scratch, table.stem)
            try:
                with gzip.open(table) as file:
                    plain.write_bytes(file.read(_MAX_SPLIT_BYTES))
                    if file.read(1):
                        raise OSError(f"it inflates to over {_MAX_SPLIT_BYTES:,} bytes")
            except (OSError, EOFError, zlib.error) as error:
                raise TaskError(f"Cannot unpack {table}: {error}. Download it again.") from None
            rows = read_table(plain, columns)
    listed = defaultdict(list)
    for row in rows:
        image, study, subject, given = (row.cells[column] for column in columns)
        if same_split(given, split):
            listed[subject, study].append(image)
        elif not split_name(given):
            raise TaskError(
                f"{table}, line {row.line}: the split {given!r} is unknown. Correct it."
            )
    if not listed:
        raise TaskError(
            f"{table} has no split {split!r}. Pass --set split=train, validate or test."
        )
    return listed


def _lacking(study: _Study, name: str, expected: list[str]) -> str | None:
    if study.report is None:
        return f"the report {name}.txt"
    absent = [image for image in expected if not any(image in stem for stem in study.views)]
    if absent:
        return f"the image {name}/{absent[0]}.jpg"
    return None if study.views else f"the images of {name}"


def read(request: Request) -> Dataset:
    options = request.parse_options(Options)
    studies, table = _scan(request.source)
    listed = _listed(table, options.split) if table else {key: [] for key in studies}
    samples, left_out = [], LeftOut()
    for (subject, number), expected in sorted(listed.items()):
        study, name = studies[subject, number], f"p{subject}/s{number}"
        if lacking := _lacking(study, name, expected):
            request.reject(
                name, f"{request.source} lacks {lacking}. Complete the download.", subject
            )
            continue
        assert study.report is not None
        with request.guard(name, subject):
            whole = read_text(study.report, MAX_BYTES)
            text = "\n\n".join(section(whole, name) for name in options.sections).strip()
            if any(map(str.isalnum, text)):
                views = [study.views[stem] for stem in sorted(study.views)]
                samples.append(study_sample(name, subject, study.report, text, views))
            else:
                left_out.add(f"reports without {' or '.join(options.sections)}", name)
    used = f"the {options.split} split of {table.name}" if table else "every study: no split table"
    return Dataset(samples, notes=[f"Read {used}.", *left_out.notes()])
