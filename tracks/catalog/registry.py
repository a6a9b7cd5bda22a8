"""Find tracks by name: ours are folders here, others come through an entry point."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

from tracks.core.base import AnyTrack, Probe, Track
from tracks.core.errors import TaskError

ENTRY_POINTS, PROBES = "medstage.tracks", "medstage.probes"
KindT = TypeVar("KindT")


_FIRST_RELEASE = ("detection", "enhancement", "report", "segmentation", "vqa")


@cache
def given_up() -> frozenset[str]:
    """Tracks of ours whose name an installed plug-in has. It may be older than they are."""
    taken = entry_points(group=ENTRY_POINTS).names - set(_FIRST_RELEASE)
    return frozenset(name for name in taken if name in _folders())


def _folders() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/track.py"))


def _built_in() -> list[str]:
    return [name for name in _folders() if name not in given_up()]


def track_names() -> list[str]:
    return list(dict.fromkeys([*_built_in(), *sorted(entry_points(group=ENTRY_POINTS).names)]))


def package_of(track: str) -> str:
    """The distribution that brings a plug-in's track; empty for one of ours."""
    entries = () if track in _built_in() else entry_points(group=ENTRY_POINTS, name=track)
    return next((entry.dist.name for entry in entries if entry.dist), "")


@cache
def probes_of(track: str) -> Mapping[str, Probe[Any, Any]]:
    """The track's own, and those that other packages add to it as `TRACK.NAME`."""
    probes = dict(get_track(track).probes())
    for entry in entry_points(group=PROBES):
        owner, _, name = entry.name.partition(".")
        if owner == track and name not in probes:
            probes[name] = _loaded(entry, lambda probe: probe, Probe)
    return probes


def _loaded(entry: EntryPoint, make: Callable[[Any], object], kind: type[KindT]) -> KindT:
    what = kind.__name__
    try:
        found = make(entry.load())
    except Exception as error:
        raise TaskError(
            f"The {what.lower()} {entry.name!r} ({entry.value}) failed to load: {error!r}. "
            "Repair its package."
        ) from None
    if not isinstance(found, kind):
        raise TaskError(f"{entry.value} is not a {what}. Derive it from medstage.{what}.")
    return found


@cache
def get_track(name: str) -> AnyTrack:
    name = name.strip().lower()
    if name in _FIRST_RELEASE or name in _built_in():  # the first test needs no search
        track: AnyTrack = import_module(f"tracks.{name}.track").TRACK()
        return track
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        track = _loaded(entry, lambda kind: kind(), Track)  # type: ignore[type-abstract]
        if (track.stages, track.tools) != (Track.stages, Track.tools):
            raise TaskError(f"{entry.value} sets `stages` or `tools`. A plug-in must keep all.")
        return track
    raise TaskError(
        f"Unknown track {name!r}. Choose one of: {', '.join(track_names())}; or install the "
        "plug-in that adds it."
    )
