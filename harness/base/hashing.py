"""Hashes of tasks and outputs, by which a change of either is noticed."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.base.stored import write_atomically
from tracks.catalog.finding import cache_dir
from tracks.catalog.registry import get_track
from tracks.core.errors import InvalidOutput
from tracks.core.evaluate import locate
from tracks.core.own_metric import metric_of, read_code
from tracks.core.task import Task

# These say how a task is shown or where it may be sent; editing them does not change the task.
_NOT_IN_VERSION = {"format", "title", "credit", "licence", "endpoints", "plug_in"}
_FEW_FILES, _FEW_BYTES = 200, 4 << 20


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def files_under(folder: Path) -> list[str]:
    """Sorted relative paths. Links are followed; what editors and Python leave is passed over."""
    found = []
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if name not in ("__pycache__", "__MACOSX")]
        prefix = f"{parent}/"[len(str(folder)) + 1 :]
        found += [prefix + name for name in files if name != ".DS_Store"]
    return sorted(found)


def case_files(task: Task[Any], side: Path) -> list[str]:
    """The files of `public/` or `private/` that belong to a case."""
    cases = set(task.case_ids)
    return [name for name in files_under(side) if name.partition("/")[0] in cases]


def inputs_hash(task: Task[Any]) -> str:
    return _hash_files(task.public, case_files(task, task.public))


def task_version(task: Task[Any]) -> str:
    """Covers the settings, inputs, references, models and own metric."""
    spec = task.spec.model_dump_json(exclude_defaults=True, exclude=_NOT_IN_VERSION)
    references = _hash_files(task.private, case_files(task, task.private))
    models = _hash_files(task.models, files_under(task.models))
    code = read_code(task.root / metric.file)[1] if (metric := metric_of(task)) else ""
    return short_hash(spec + inputs_hash(task) + references + models + code)


def output_hashes(task: Task[Any], root: Path, folder: str) -> dict[str, str]:
    """For each case whose output in `root/folder` is a file that scoring would open."""
    track, hashes = get_track(task.spec.track), {}
    for case in task.case_ids:
        with contextlib.suppress(InvalidOutput, PermissionError):
            if path := locate(root, f"{folder}/{case}/{track.output_file}", track.max_output_bytes):
                with path.open("rb") as file:
                    hashes[case] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return hashes


def _hash_files(folder: Path, names: Sequence[str]) -> str:
    """Reading every file is slow, so the hash is kept until a size or a time changes."""
    stats = ((folder / name).stat() for name in names)
    state = [(found.st_ino, found.st_size, found.st_mtime_ns) for found in stats]
    memo = cache_dir() / "hashes" / short_hash(repr((str(folder), names, state)))
    # Each fresh draw of a demo would leave a memo behind, and is read in a few milliseconds.
    small = len(names) < _FEW_FILES and sum(size for _, size, _ in state) < _FEW_BYTES
    with contextlib.suppress(OSError):
        return memo.read_text()
    digest = hashlib.sha256()
    for name in names:
        with (folder / name).open("rb") as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    hashed = digest.hexdigest()[:16]
    if not small:
        with contextlib.suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(memo, hashed)
    return hashed
