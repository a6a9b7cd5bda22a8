"""Give each run its own tree of hard links to the public data, apart from every other run."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import case_files, files_under, task_version
from harness.machine.disk import remove_tree
from harness.machine.supplies import Part
from sandboxes import layout
from sandboxes.base import Places
from tracks.core.task import Task

_RUNS, _COPIES, _LOCK = "runs", "data", "lock"
# Another file system, another user's file, or one that takes no (more) links.
_CANNOT_LINK = (errno.EXDEV, errno.EPERM, errno.EACCES, errno.EMLINK, errno.EROFS, errno.ENOTSUP)


def scratch_dir(chosen: Path | None) -> Path:
    """This user's folder on the node. `$TMPDIR` and the like are expanded here, on the node."""
    base = Path(os.path.expandvars(chosen or tempfile.gettempdir())).expanduser()
    if "$" in str(base):
        raise UserError(f"The scratch folder {base} names a variable that is not set here.")
    folder = base.resolve() / f"medstage-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user. Choose another --scratch.")
    return folder


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
        yield


@contextmanager
def staged(
    task: Task[Any],
    workspace: Path,
    scratch: Path | None,
    model_cache: Path | None,
    isolated: bool,
    parts: Sequence[Part] = (),
) -> Iterator[Places]:
    """The folders of one run. All but the workspace are removed afterwards."""
    base = scratch_dir(scratch)
    (base / _RUNS).mkdir(exist_ok=True)
    with _locked(base / _LOCK):  # so that a sweep never finds the folder before its lock
        root = Path(tempfile.mkdtemp(dir=base / _RUNS))
        held = (root / _LOCK).open("a")
        fcntl.flock(held, fcntl.LOCK_EX)
    try:
        places = Places(
            workspace, root / "data", root / "models", root / "tmp", root / "home", model_cache
        )
        for folder in (workspace, places.data, places.models, places.tmp, places.home):
            folder.mkdir(exist_ok=True)
        sides = [
            (task.public, case_files(task, task.public), places.data),
            (task.models, files_under(task.models), places.models),
            *((p.folder, list(p.files), places.models / p.place) for p in parts if not p.shipped),
        ]
        for source, names, target in sides:
            if not isolated:  # nothing is read-only, so a write to a link would reach the task
                _mirror(source, names, target, _copy)
            elif not _try_linking(source, names, target):
                _mirror(_node_copy(task, source, names, base), names, target, _link_or_copy)
        for part in parts:
            models = Path(layout.MODELS) if isolated else places.models
            _link_home(part, models / part.place, places.home)
        yield places
    finally:
        remove_tree(root)
        held.close()


def _link_home(part: Part, seen_at: Path, home: Path) -> None:
    """Put it where libraries look. A file opened through a link is observed under `models/`."""
    links: dict[Path, str] = {}
    if repository := part.download.hub:
        cached = home / ".cache/huggingface/hub" / f"models--{repository.replace('/', '--')}"
        (cached / "refs").mkdir(parents=True, exist_ok=True)
        (cached / "refs/main").write_text(part.revision)
        links |= {cached / "snapshots" / part.revision / name: name for name in part.files}
    if part.download.home:
        links |= {home / part.download.home / name: name for name in part.files}
    for link, name in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # two candidates share it
            link.symlink_to(seen_at / name)


def _copy(source: Path, target: Path) -> None:
    shutil.copy(source, target)


def _link(source: Path, target: Path) -> None:
    target.hardlink_to(source.resolve() if source.is_symlink() else source)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        _link(source, target)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        _copy(source, target)


def _mirror(
    source: Path, names: Sequence[str], target: Path, place: Callable[[Path, Path], None]
) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        place(source / name, target / name)


def _try_linking(source: Path, names: Sequence[str], target: Path) -> bool:
    try:
        _mirror(source, names, target, _link)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        for name in names:
            (target / name).unlink(missing_ok=True)
        return False
    return True


def _node_copy(task: Task[Any], source: Path, names: Sequence[str], base: Path) -> Path:
    """The one copy on this node that runs link from. The first run to need it makes it."""
    own = source.parent == task.root  # else a download, whose folder is named by its revision
    copy = base / _COPIES / (f"{task.spec.id}-{task_version(task)}-" * own + source.name)
    copy.parent.mkdir(exist_ok=True)
    with _locked(copy.with_name(f".{copy.name}.lock")):
        # Cleaners of temporary folders delete old files one by one.
        if not all((copy / name).exists() for name in names):
            draft = copy.with_name(f".{copy.name}.draft")
            for folder in (draft, copy):
                remove_tree(folder)
            try:
                _mirror(source, names, draft, _copy)
                draft.rename(copy)
            finally:
                remove_tree(draft)
    return copy


def sweep_scratch(scratch: Path | None) -> list[Path]:
    """Remove the trees of this user's dead runs, and name them."""
    base, removed = scratch_dir(scratch), []
    with _locked(base / _LOCK):
        for root in sorted((base / _RUNS).glob("*")):
            with suppress(OSError), _locked(root / _LOCK, fcntl.LOCK_NB):
                remove_tree(root)
                removed.append(root)
    return removed
