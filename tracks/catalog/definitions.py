"""Known tasks: what each is, and how `prepare` makes it from a download."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatch
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from tracks.catalog.registry import get_track, given_up, track_names
from tracks.core.errors import TaskError, explain
from tracks.core.task import Candidate, Download, Frozen, Name, Task, TaskSpec
from tracks.kit.text import read_toml

ENTRY_POINTS = "medstage.tasks"
DEMO_LAYOUT = "demo"
# The names under which one site serves the same files.
_SITES = (
    ("huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co"),
    ("github.com", "*.github.com", "*.githubusercontent.com"),
    ("zenodo.org", "*.zenodo.org"),
)
# A model's own page. A data set's address has one part more, and is never fetched.
_HUB_PAGE = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/|hf:(?://)?)(?!datasets/|spaces/)"
    r"(\w[\w.-]*/\w[\w.-]*)/?"
)


class Definition(Frozen):
    """One file of a `definitions/` folder, or the same facts from the command line."""

    id: Name
    track: str
    layout: str
    paper: bool = False
    """Whether it is one of the 24 tasks of the AutoMedBench paper."""
    tried: Literal["real", "layout", "generated", "no"] = "no"
    """What its reader was tried on: real files, a made-up copy of the layout, or neither."""
    access: str = ""
    """How to get the data, and which folder to give as `--source`."""
    unconfirmed: tuple[str, ...] = ()
    """What was left out because its publisher's documents could not confirm it."""
    follows: str = ""
    """Which we follow, where the authors' later release differs from their paper."""
    cases: int | None = Field(None, gt=0)
    """How many cases to score. By default all that are not set aside."""
    aside: float = Field(0, ge=0)
    """Cases set aside to fit candidates, never scored: a count, or below 1 a share."""
    labels: tuple[str, ...] = ()
    options: dict[str, Any] = {}
    task: dict[str, Any] = {}
    """Further keys of `task.toml`."""

    @property
    def generated(self) -> bool:
        return self.layout == DEMO_LAYOUT


def _folders() -> list[Path]:
    folders = [get_track(name).folder / "definitions" for name in track_names()]
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            folders += [Path(path) for path in import_module(entry.module).__path__]
        except Exception as error:
            raise TaskError(
                f"The tasks of {entry.value} failed to load: {error!r}. The entry point must name "
                "a package that holds definition files."
            ) from None
    return folders


def _read(path: Path) -> Definition:
    try:
        definition = Definition.model_validate({"id": path.stem, **read_toml(path)})
    except ValidationError as error:
        raise TaskError(f"{path}: {explain(error)}. Correct it.") from None
    if not (listed := definition.task.get("models")):
        return definition
    models = [known_models().get(model.get("name"), {}) | model for model in listed]
    return definition.model_copy(update={"task": definition.task | {"models": models}})


@cache
def known_models() -> dict[str, dict[str, Any]]:
    """By name, the keys of each published model that a definition may list by its name alone."""
    paths = sorted((Path(__file__).parent / "known_models").glob("*.toml"))
    return {name: keys for path in paths for name, keys in read_toml(path).items()}


def definitions() -> dict[str, Definition]:
    paths = [path for folder in _folders() for path in sorted(folder.glob("*.toml"))]
    return {path.stem: _read(path) for path in paths}


def find_definition(name: str, plug_ins: bool = True) -> Definition | None:
    # Ours are found without importing any track.
    for path in Path(__file__).parents[1].glob("*/definitions/*.toml"):
        if path.stem == name.lower() and path.parents[1].name not in given_up():
            return _read(path)
    return definitions().get(name.lower()) if plug_ins else None


def demo_id(track: str) -> str:
    return f"demo-{get_track(track).name}"


def adapt_definition(
    name: str, *, options: Mapping[str, Any], task: Mapping[str, Any], **changes: Any
) -> Definition:
    """The known task `name` with the user's changes, or a new one made of them alone."""
    given = {key: value for key, value in changes.items() if value not in (None, [])}
    known = find_definition(name)
    if known is None and not {"track", "layout"} <= set(given):
        layouts = ", ".join(get_track(given["track"]).layouts()) if "track" in given else ""
        raise TaskError(
            f"{name!r} is not a known task (`medstage tasks` lists them). For your own data, give "
            + (f"--layout, one of: {layouts}." if layouts else "--track and --layout.")
        )
    base: dict[str, Any] = known.model_dump() if known else {"id": name, "options": {}, "task": {}}
    if known and given.get("layout", known.layout) != known.layout:
        base["options"] = {}
    merged = {"options": base["options"] | dict(options), "task": base["task"] | dict(task)}
    try:
        return Definition.model_validate(base | given | merged)
    except ValidationError as error:
        raise TaskError(f"Cannot prepare {name!r}: {explain(error)}.") from None


def lite_model(task: Task[Any]) -> Candidate | None:
    """The one named in `task.toml`, else the first that fits, else the first of unknown fit."""
    named = [c for c in task.candidates if c.name == task.spec.lite_model]
    fitting = [c for c in task.candidates if c.fits]
    unknown = [c for c in task.candidates if c.fits is None]
    return next(iter([*named, *fitting, *unknown]), None)


def requirements_of(spec: TaskSpec, candidate: Candidate | None) -> tuple[str, ...]:
    own = candidate.requirements if candidate else ()
    return tuple(dict.fromkeys((*spec.sandbox.requirements, *own)))


def reference_hosts(spec: TaskSpec) -> tuple[str, ...]:
    """Those of `task.toml`, those that became known since it was written, and their other names."""
    since = _definition_of(spec).get("sandbox", {}).get("reference_hosts", ())
    hosts = [host.lower() for host in (*spec.sandbox.reference_hosts, *since)]
    sites = [site for site in _SITES if any(fnmatch(site[0], host) for host in hosts)]
    return tuple(dict.fromkeys([*hosts, *(name for site in sites for name in site)]))


def declared(task: Task[Any]) -> Task[Any]:
    """`task`, in which each candidate that has only a `source` says what it needs, if we know."""
    current = {model["name"]: model for model in _definition_of(task.spec).get("models", ())}
    ours = bool(_definition_of(task.spec))

    def complete(candidate: Candidate) -> Candidate:
        if candidate.is_declared or candidate.by_hand or task.ships(candidate):
            return candidate
        if ours and candidate.name in known_models():
            # An earlier release wrote it, and its page on the hub may be only a part of it.
            wanted = candidate.name in current or candidate.name == task.spec.lite_model
            keys = known_models()[candidate.name] if wanted else {}
            return Candidate.model_validate(candidate.model_dump() | keys)
        if page := _HUB_PAGE.fullmatch(candidate.source):
            return candidate.model_copy(update={"downloads": (Download(hub=page[1]),)})
        return candidate

    models = tuple(map(complete, task.spec.models))
    return Task(task.root, task.spec.model_copy(update={"models": models}))


def _definition_of(spec: TaskSpec) -> dict[str, Any]:
    """The keys that `prepare` writes today for this task, if it is a known one."""
    known = find_definition(spec.id, plug_ins=False)
    return known.task if known and known.track == spec.track else {}
