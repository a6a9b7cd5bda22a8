"""The GPUs that this process may use, and leases on them."""

from __future__ import annotations

import fcntl
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

_QUERY = ("nvidia-smi", "--query-gpu=index", "--format=csv,noheader")
_POLL_SECONDS = 0.5


def visible_gpus() -> tuple[str, ...]:
    """The ids in `CUDA_VISIBLE_DEVICES`, which Slurm sets, else all that the driver lists."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        try:
            listed = subprocess.run(
                _QUERY, capture_output=True, text=True, timeout=30, check=True
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return ()
    return tuple(id_ for id_ in listed.replace(",", " ").split() if id_ not in ("-1", "NoDevFiles"))


@contextmanager
def lease_gpus(devices: Sequence[str], count: int) -> Iterator[tuple[str, ...] | None]:
    """`count` of the devices that no other run of this user holds; None if too few are free.

    A lease is a lock on the node's own disk, so it ends with its process.
    """
    with ExitStack() as stack:
        leased: list[str] = []
        for device in devices:
            if len(leased) == count:
                break
            file = stack.enter_context(_lock_file(device).open("a"))
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                leased.append(device)
        if len(leased) == count:
            yield tuple(leased)
            return
    yield None


@contextmanager
def wait_for_gpus(
    devices: Sequence[str], count: int, tell: Callable[[str], object] | None = None
) -> Iterator[tuple[str, ...]]:
    while True:
        with lease_gpus(devices, count) as leased:
            if leased is not None:
                yield leased
                return
        if tell is not None:
            tell("Waiting for a GPU that no other run of yours holds.")
            tell = None
        time.sleep(_POLL_SECONDS)


def _lock_file(device: str) -> Path:
    from harness.base.hashing import short_hash
    from harness.machine.staging import scratch_dir

    return scratch_dir(None) / f"gpu-{short_hash(_uuid(device))}.lock"


@cache
def _uuid(device: str) -> str:
    """Two jobs on one node may both call their device 0."""
    from sandboxes.gpus import visible_devices

    return visible_devices((device,))
