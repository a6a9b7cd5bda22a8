"""What a task needs from outside, and where its references also lie."""

from __future__ import annotations

import re
from fnmatch import fnmatch
from typing import Any

from tracks.definitions import find_definition, known_models
from tracks.task import Candidate, Download, Task, TaskSpec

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
