"""Decide a task's classes from a download's own names and from `--labels`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tracks.detection.spec import class_key, tidy
from tracks.errors import TaskError

ANY = "*"
_NO_OBJECT = ("_background_", "__background__", "__ignore__")
"""What labelme and torchvision put at the head of a list of classes."""
_EMPTY_CLASS = ("background", "bg", "ignored")
"""What CVAT and others list. With boxes, it is a class like any other."""


def name_classes(
    labels: Sequence[str],
    declared: Sequence[str],
    found: Sequence[str],
    source: Path,
    notes: list[str],
) -> dict[str, str]:
    """The task's name for the key of each class that is kept. `found` has one name per box.

    A label is `name`, `old=new`, or `*=new` for every class not named otherwise.
    """
    own: dict[str, str] = {}
    drawn = set(map(class_key, set(found)))
    for name in (*declared, *sorted(set(found))):
        if (key := class_key(name)) not in _NO_OBJECT and (key in drawn or key not in _EMPTY_CLASS):
            own.setdefault(key, tidy(name))
    if unreal := sum(class_key(name) in _NO_OBJECT for name in found):
        notes.append(f"Left out {unreal} boxes that are labelled as background, or to be ignored.")
    if "" in own:
        raise TaskError(f"{source} has a class without a name. Name it in the annotations.")
    if not labels:
        if not own:
            raise TaskError(
                f"{source} holds no box at all, so there is nothing to find. Check --source."
            )
        return own
    names = _parse(labels)
    if rest := names.pop(ANY, None):
        names |= {key: rest for key in own if key not in names}
    dropped = Counter(own[key] for key in map(class_key, found) if key in own and key not in names)
    unknown = [key for key in names if key not in own]
    if dropped and unknown:
        raise TaskError(
            f"{source} has no class {unknown[0]!r}. Give --labels from: {', '.join(own.values())}."
        )
    notes += [f"Left out {count} boxes of the class {name!r}." for name, count in dropped.items()]
    return names


def _parse(labels: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    spelling: dict[str, str] = {}
    for label in labels:
        old, renamed, new = label.partition("=")
        name = (new if renamed else old).strip()
        if not class_key(old) or not name or class_key(old) in names:
            raise TaskError(f"--labels: {label!r} is incomplete or repeated. Give name or old=new.")
        names[class_key(old)] = spelling.setdefault(class_key(name), name)
    return names
