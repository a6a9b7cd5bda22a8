"""Turn a download into a task folder, which appears whole or not at all."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from tracks.catalog.checking import Checked, check_task, try_case, write_contact_sheet
from tracks.catalog.definitions import Definition, lite_model
from tracks.catalog.loading import MAX_CASES, load_task, open_task, parse_spec
from tracks.catalog.registry import get_track, package_of
from tracks.catalog.writing import Writer
from tracks.core.base import AnyTrack
from tracks.core.dataset import ENCODING, Dataset, Progress, Request, Sample, first_few, quiet
from tracks.core.errors import TaskError
from tracks.core.own_metric import metric_of
from tracks.core.task import TASK_FORMAT, Task, TaskSpec
from tracks.kit.split import split
from tracks.kit.text import Encodings, read_object

CONTACT_SHEET = "private/contact_sheet.png"
SOURCES = "private/sources.json"
_UNWANTED = "It was named in --leave-out."


@dataclass(frozen=True)
class Prepared:
    task: Task[Any]
    aside: int
    notes: tuple[str, ...]
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why each bad or unwanted case was left out, by its name in the download."""
    checked: Checked | None = None
    """None for a track without a `self_check`."""


def prepare(
    definition: Definition,
    source: Path,
    out: Path,
    seed: int = 0,
    progress: Progress = quiet,
    leave_out: Collection[str] = (),
    metric: Path | None = None,
    try_metric: Callable[[Task[Any]], float | None] = lambda task: None,
) -> Prepared:
    """`metric` is copied to `[metric] file`. `try_metric` scores the references by it."""
    options = dict(definition.options)
    named = [str(options.pop(key)) for key in definition.options if key.lower() == ENCODING]
    encodings = Encodings(_known_encoding(named[-1]) if named else None)
    definition = definition.model_copy(update={"options": options})
    try:
        with encodings.applied():
            made = _prepare(definition, source, out, seed, progress, leave_out, metric, try_metric)
    except TaskError as error:  # a wrong guess may be why
        raise type(error)(" ".join([str(error), *encodings.notes()])) from None
    return replace(made, notes=(*encodings.notes(), *made.notes))


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise TaskError(f"Unknown encoding {name!r}. Give one such as cp1250 or gbk.") from None
    return name


def _prepare(
    definition: Definition,
    source: Path,
    out: Path,
    seed: int,
    progress: Progress,
    leave_out: Collection[str],
    metric: Path | None,
    try_metric: Callable[[Task[Any]], float | None],
) -> Prepared:
    require_empty(out)
    track = get_track(definition.track)
    asked = (source, seed, definition.labels, definition.task, definition.options)
    request = Request(*asked, frozenset(leave_out), progress)
    dataset = _read(track, definition, request)
    samples = _wanted(dataset.samples, request)
    scored, aside = split(samples, None, definition.aside or dataset.aside, seed)
    wanted = min(len(scored), definition.cases or len(scored))
    if wanted > MAX_CASES:
        raise TaskError(f"{source} has over {MAX_CASES:,} cases. Choose fewer with --cases.")
    fields = {**definition.task, **dataset.fields, "id": definition.id, "track": track.name}
    if package := package_of(track.name):
        fields["plug_in"] = package
    if definition.generated:
        fields["synthetic"] = True
    spec = parse_spec({"format": TASK_FORMAT, **fields}, f"The task {definition.id}")

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        root = Path(scratch, "task")
        sources, checked = _write_scored(track, Task(root, spec), scored, wanted, request)
        places = {sample.name: place for place, sample in enumerate(samples)}
        if not track.tools:  # recorded answers may go by a question's place in the download
            sources = dict(sorted(sources.items(), key=lambda pair: places[pair[1]]))
        fitted_on: list[str] = []
        if aside:
            fitting = Task(Path(scratch, "aside"), spec)
            fitted_on = _write_aside(track, fitting, aside, request)
            spec = _fit(track, fitting, root / "models", request) if track.tools else spec
            if track.keeps_examples:
                write_spec(fitting.root, examples_spec(spec))
                fitting.root.rename(Task(root, spec).examples)
        record = {"seed": seed, "cases": sources, "aside": fitted_on, "left_out": request.left_out}
        (root / SOURCES).write_text(json.dumps(record, indent=1))
        write_spec(root, spec)
        progress("Drawing the contact sheet", 0, 0)
        if metric and (own := metric_of(Task(root, spec))):
            (root / own.file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(metric, root / own.file)
        task = load_task(root)
        write_contact_sheet(track, task, root / CONTACT_SHEET)
        notes = [*dataset.notes, *_left_out_notes(request, out), *track.cautions(task)]
        if (best := try_metric(task)) is not None:
            short = ", so a perfect submission may not reach 1" * (best < 1 - 1e-6)
            notes.append(f"By the task's own metric the references score {best:.3f}{short}.")
        if fitted_on and not spec.synthetic:
            notes += _unwinnable(track, task, len(fitted_on))
        root.rename(out)
    if definition.cases and len(sources) < definition.cases:
        notes.append(f"The task asks for {definition.cases} cases; only {len(sources)} were found.")
    return Prepared(open_task(out), len(fitted_on), tuple(notes), request.left_out, checked)


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise TaskError(f"{out} already exists. Remove it, or choose another --out.")


def source_names(task: Task[Any]) -> dict[str, str]:
    """Each case's name in the download. Those of text questions are in the download's order."""
    path, present = task.root / SOURCES, set(task.case_ids)
    listed = read_object(path).get("cases") if path.is_file() else None
    names = listed if isinstance(listed, dict) else {}
    known = {case: str(name) for case, name in names.items() if case in present}
    return known | {case: case for case in task.case_ids if case not in known}


def write_spec(root: Path, spec: TaskSpec) -> None:
    written = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    (root / "task.toml").write_text(tomli_w.dumps(written), encoding="utf-8")


def examples_spec(spec: TaskSpec) -> TaskSpec:
    kept = {"track", "synthetic", "restricted", "endpoints", "plug_in"}
    keys = spec.model_dump(include=kept, exclude_defaults=True)
    return parse_spec({"id": "examples", **keys}, "The examples")


def _read(track: AnyTrack, definition: Definition, request: Request) -> Dataset:
    layouts = track.layouts()
    if definition.layout not in layouts:
        raise TaskError(
            f"Unknown layout {definition.layout!r} for {track.name}. "
            f"Choose one of: {', '.join(layouts)}."
        )
    if not definition.generated and not request.source.exists():
        raise TaskError(f"{request.source} does not exist. Give the download as --source.")
    request.progress("Reading", 0, 0)
    dataset = layouts[definition.layout](request)
    if not dataset.samples:
        _refuse_if_left_out(request)
        raise TaskError(
            f"{request.source} holds no cases in the {definition.layout} layout. Check --source."
        )
    name, count = Counter(sample.name for sample in dataset.samples).most_common(1)[0]
    if count > 1:
        raise TaskError(f"{request.source} has {count} cases named {name!r}. Keep one.")
    return dataset


def _wanted(samples: Sequence[Sample], request: Request) -> list[Sample]:
    """Without those of `--leave-out`, in which a name that matches nothing is a slip."""
    kept, known = [], set(request.left_out)
    for sample in samples:
        if named := request.unwanted & {sample.name, sample.patient}:
            request.left_out[sample.name] = _UNWANTED
            known |= named
        else:
            kept.append(sample)
    if unknown := request.unwanted - known:
        raise TaskError(
            f"--leave-out names {min(unknown)!r}, but {request.source} has no such case or "
            f"patient. Its cases have names such as {samples[0].name!r}."
        )
    if not kept:
        _refuse_if_left_out(request)
    return kept


def _refuse_if_left_out(request: Request) -> None:
    """For when no case remains, so that the user learns why."""
    if causes := [cause for cause in request.left_out.values() if cause != _UNWANTED]:
        raise TaskError(f"No case remains after {len(causes):,} bad ones. The first: {causes[0]}")
    if request.left_out:
        raise TaskError("No case remains. Give fewer names to --leave-out.")


def _left_out_notes(request: Request, out: Path) -> list[str]:
    if not (names := list(request.left_out)):
        return []
    return [
        f"Cases left out as unwanted, bad or not fully downloaded: {len(names):,} "
        f"({first_few(names, 10)}). {out / SOURCES} gives each cause. The first: "
        f"{request.left_out[names[0]]}"
    ]


def _write_scored(
    track: AnyTrack, task: Task[Any], samples: Sequence[Sample], wanted: int, request: Request
) -> tuple[dict[str, str], Checked | None]:
    """The map from neutral ids to real names. The next sample takes a bad one's place."""
    check = track.self_check(task.spec)
    named = not track.tools and _make_folder_names(samples)  # no agent sees such a case's id
    writer = Writer(request, task, partial(try_case, track, check), track.thread_safe, named)
    written = writer.write(samples, wanted, "Writing and checking cases")
    if not written:
        _refuse_if_left_out(request)
    names = {key: sample.name for key, (sample, _) in written.items()}
    if check is None:
        return names, None
    request.progress("Scoring blind submissions", 0, 0)
    tried = {key: found for key, (_, found) in written.items() if found}
    return names, check_task(track, check, task, tried, names)


def _make_folder_names(samples: Sequence[Sample]) -> bool:
    names = {sample.name.casefold() for sample in samples}
    plain = all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", sample.name) for sample in samples)
    return plain and len(names) == len(samples)


def _write_aside(
    track: AnyTrack, task: Task[Any], samples: Sequence[Sample], request: Request
) -> list[str]:
    writer = Writer(request, task, lambda sample, case: None, track.thread_safe)
    if not (written := writer.write(samples, len(samples), "Writing cases set aside")):
        raise TaskError(
            f"Every case set aside is bad. Raise --aside. One: {request.left_out[samples[0].name]}"
        )
    return [sample.name for sample, _ in written.values()]


def _fit(track: AnyTrack, aside: Task[Any], models: Path, request: Request) -> TaskSpec:
    request.progress("Fitting candidates", 0, 0)
    models.mkdir()
    fitted = track.fit(aside, models, request)
    spec: TaskSpec = aside.spec
    return spec.model_copy(update={"models": (*spec.models, *fitted)})


def _unwinnable(track: AnyTrack, task: Task[Any], aside: int) -> list[str]:
    named = lite_model(task)
    if named is None or not task.ships(named):
        return []
    trial = track._try_fitted(task, task.models / named.name)
    caution = trial and trial.caution(named.name, len(task.case_ids), aside)
    return [caution] if caution else []
