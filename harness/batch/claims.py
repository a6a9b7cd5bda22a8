"""Claims that hold across nodes, and that a killed process gives up by itself.

File locks reach other nodes only on some file systems and mounts, so none are used. A claim is a
folder with one empty file, named after its holder. It is taken by renaming a folder into place,
which fails while the place is not empty, and it is broken by unlinking that one name, which can
never remove a later holder's file.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
import random
import secrets
import shutil
import threading
import time
from pathlib import Path
from typing import Self

from harness.base.errors import UserError
from sandboxes.owner import Owner

SILENCE_VARIABLE, DEFAULT_SILENCE_SECONDS = "MEDSTAGE_CLAIM_SECONDS", 300.0
_BEATS_PER_SILENCE = 30
_MISSED_BEATS = 4
_DRAFT = ".draft-"
_last_seen: dict[Path, tuple[int, float]] = {}


def silence_seconds() -> float:
    """How long a holder on another node may give no sign of life."""
    with contextlib.suppress(ValueError):
        if (seconds := float(os.environ.get(SILENCE_VARIABLE) or DEFAULT_SILENCE_SECONDS)) > 0:
            return seconds
    raise UserError(f"{SILENCE_VARIABLE} must be a number above 0. Correct or unset it.")


def names_in(folder: Path) -> list[str]:
    """Opening a folder makes NFS ask the server, where a look at one name may be stale."""
    try:
        return os.listdir(folder)  # noqa: PTH208 - only the names are needed
    except FileNotFoundError:
        return []


class Claim:
    """Held until it is released, or its process ends. Use it as a context manager."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        with contextlib.suppress(OSError):
            self._file.unlink()
            self._file.parent.rmdir()

    def held(self) -> bool:
        """Gives a sign of life. False once another node has taken this one for dead."""
        try:
            os.utime(self._file)
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ESTALE)
        return True

    def _beat(self) -> None:
        while not self._released.wait(silence_seconds() / _BEATS_PER_SILENCE) and self.held():
            pass


def try_claim(place: Path) -> Claim | None:
    """None while a live process holds it."""
    for name in names_in(place):
        if not _is_dead(place / name):
            return None
        (place / name).unlink(missing_ok=True)
    token = "-".join([*dataclasses.astuple(Owner.current()), secrets.token_hex(4)])
    draft = place.with_name(_DRAFT + token)
    try:
        draft.mkdir(parents=True)
        (draft / token).touch()
        with contextlib.suppress(OSError):
            place.rmdir()
        # NFS can report a failure for a rename that it made, so the outcome is looked at.
        with contextlib.suppress(OSError):
            draft.rename(place)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Claim(place / token) if token in names_in(place) else None


def wait_for_claim(place: Path) -> Claim:
    while (claim := try_claim(place)) is None:
        time.sleep(random.uniform(0.01, 0.2))
    return claim


def seems_held(place: Path) -> bool:
    """For those who only look."""
    return any(_seems_alive(place / name) for name in names_in(place))


def _local_owner(file: Path) -> Owner | None:
    """The holder, if this machine can tell for certain whether it lives."""
    parts, current = file.name.split("-"), Owner.current()
    return (
        Owner(*parts[:4]) if len(parts) == 5 and parts[:2] == [current.host, current.uid] else None
    )


def _last_beat(file: Path) -> int:
    try:
        with file.open("rb") as opened:  # opening passes NFS's cache of attributes
            return os.fstat(opened.fileno()).st_mtime_ns
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
    return 0


def _seems_alive(file: Path) -> bool:
    if owner := _local_owner(file):
        return not owner.is_our_dead_run()
    return time.time() - _last_beat(file) / 1e9 < silence_seconds()


def _is_dead(file: Path) -> bool:
    """An old beat is not enough: clocks differ, and a file server's outage ages every beat."""
    if _seems_alive(file):
        _last_seen.pop(file, None)
        return False
    if _local_owner(file) or not (beat := _last_beat(file)):
        return True
    if _last_seen.get(file, (0, 0.0))[0] != beat:
        _last_seen[file] = (beat, time.monotonic())
    watched = time.monotonic() - _last_seen[file][1]
    return watched > _MISSED_BEATS * silence_seconds() / _BEATS_PER_SILENCE
