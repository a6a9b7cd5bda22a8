"""The AutoMedBench authors' staged folders: `public/<id>/images/`, `private/<id>/report.txt`."""

from __future__ import annotations

from pathlib import Path

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.kit.downloads import staged_cases
from tracks.kit.text import read_object
from tracks.report.files import IMAGES, image_files, read_reference, section
from tracks.report.layouts.common import study_sample


def _manifest(folder: Path) -> dict[str, object]:
    path = folder / "manifest.json"
    return read_object(path) if path.exists() else {}


def _sample(public: Path, private: Path) -> Sample:
    views = image_files(public) if (public / IMAGES).is_dir() else []
    listed = _manifest(public).get("image_files")
    for name in listed if isinstance(listed, list) else ():
        if Path(str(name)).name not in [view.name for view in views]:
            raise TaskError(f"{public} lacks the image {name!r}. Stage the data again.")
    if not views:
        raise TaskError(f"{public / IMAGES} holds no image. Stage the data again.")
    whole = read_reference(private)
    patient = str(_manifest(private).get("subject_id") or public.name)
    text = section(whole, "findings") or whole  # as the authors' scorer cuts it
    return study_sample(public.name, patient, private / "report.txt", text, views)


def read(request: Request) -> Dataset:
    request.parse_options(Frozen)
    samples = []
    for public, private in staged_cases(request.source):
        with request.guard(public.name):
            samples.append(_sample(public, private))
    return Dataset(samples)
