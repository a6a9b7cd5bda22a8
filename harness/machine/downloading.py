"""Download what a candidate needs into the cache, once.

A download is staged if its note exists and every file that the note lists has its size. The note
is written last, so an interrupted download is never taken for a whole one. Nothing here runs in a
sandbox, and only the downloaded files are ever shown to one.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import secrets
import shutil
import subprocess
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness.base.errors import InfraError, UserError
from harness.base.hashing import files_under, short_hash
from harness.base.stored import Stored, save
from harness.machine.disk import remove_tree
from sandboxes.base import Progress
from sandboxes.host_settings import without_credentials
from sandboxes.layout import HUB_FOLDERS, HUB_HOST
from sandboxes.recipe import one_builder
from tracks.catalog.finding import cache_dir
from tracks.core.task import Download

_SILENCE_SECONDS = 120
_REFUSALS = (401, 403, 404, 410, 451)
# A hub repository often holds its weights again for other frameworks, at gigabytes each.
_OTHER_FORMATS = (
    *("pytorch_model*.bin", "pytorch_model.bin.index.json", "tf_model*.h5", "flax_model*.msgpack"),
    *("rust_model.ot", "onnx/*", "coreml/*", "openvino/*"),
)
_LFS_POINTER = b"version https://git-lfs"
_BAR_WIDTH = 24


class Note(Stored):
    revision: str
    folder: str
    """Beside the note. Its name changes with the revision."""
    sizes: dict[str, int]

    @property
    def path(self) -> Path:
        return _store() / self.folder


def _store() -> Path:
    return cache_dir() / "models"


def ensure_staged(download: Download, model_cache: Path | None, progress: Progress) -> Note:
    """Raises UserError for what the source refuses, and InfraError where it cannot be reached."""
    what = download.model_dump_json(exclude_defaults=True, exclude={"to", "home"})
    label = re.sub(r"[^\w.-]+", "-", download.address.rstrip("/").rpartition("/")[2])[-60:]
    key = f"{label}-{short_hash(what)}"
    path = _store() / f"{key}.json"
    if note := _whole(path):
        return note
    try:
        _store().mkdir(parents=True, exist_ok=True)
        with one_builder(_store() / f".{key}.lock", progress, f"downloading {download.address}"):
            if note := _whole(path):
                return note
            draft = _store() / f".{key}.draft"
            with _bar(label, draft, progress) as set_total:
                revision, made = _download(download, draft, model_cache, set_total)
            folder = _store() / f"{key}-{revision[:12]}"
            sizes = _keep_wanted(download, made)
            remove_tree(folder)
            made.rename(folder)
            save(path, note := Note(revision=revision, folder=folder.name, sizes=sizes))
            remove_tree(draft)
    except OSError as error:
        raise InfraError(
            f"{_store()} cannot be written ({error.strerror or error}). Make room there, or set "
            "MEDSTAGE_CACHE to another folder",
            "disk",
        ) from None
    return note


def _whole(path: Path) -> Note | None:
    with suppress(OSError, ValueError):
        note = Note.model_validate_json(path.read_bytes())
        if all((note.path / name).stat().st_size == size for name, size in note.sizes.items()):
            return note
    return None


def _download(
    download: Download, draft: Path, model_cache: Path | None, set_total: Callable[[int], None]
) -> tuple[str, Path]:
    """The revision, and the folder within `draft` that holds the files."""
    if download.hub:  # its draft is kept, so that the hub's client goes on where it stopped
        return _from_hub(download, draft, model_cache, set_total)
    remove_tree(draft)
    # A name of its own, so that where locks do not work no run takes another's half for its whole.
    made = draft / secrets.token_hex(4) / "files"
    made.mkdir(parents=True)
    if download.git:
        return _from_git(download, made), made
    return _from_url(download, made, set_total), made


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _keep_wanted(download: Download, folder: Path) -> dict[str, int]:
    """Remove the files that were not asked for, and give the size of each other."""
    sizes = {}
    for name in files_under(folder):
        if download.files and not _matches(name, download.files):
            (folder / name).unlink()
            continue
        with (folder / name).open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise UserError(f"{name} is a Git LFS pointer. Install git-lfs")
        sizes[name] = (folder / name).stat().st_size
    for pattern in download.files or ("*",):
        if not any(fnmatchcase(name, pattern) for name in sizes):
            raise UserError(f"it holds no file that matches {pattern!r}. Correct `files`")
    return sizes


def _from_hub(
    download: Download, draft: Path, model_cache: Path | None, set_total: Callable[[int], None]
) -> tuple[str, Path]:
    from huggingface_hub import HfApi

    hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT") or f"https://{HUB_HOST}")
    repository = str(download.hub)
    own = _users_copy(download, model_cache)
    try:
        info = hub.model_info(
            repository, revision=download.revision, files_metadata=True, timeout=_SILENCE_SECONDS
        )
    except Exception as error:  # the client's HTTP library, and so its errors, vary by version
        if own is None:
            raise _hub_failure(download, error) from None
        return own.name, _link_files(own, files_under(own), draft / own.name)
    revision, sizes = str(info.sha), {file.rfilename: file.size for file in info.siblings or ()}
    names = [name for name in sizes if _matches(name, download.files or ("*",))]
    if not download.files and any(fnmatchcase(name, "model*.safetensors") for name in names):
        names = [name for name in names if not _matches(name, _OTHER_FORMATS)]
    made = draft / revision
    if own is not None and all((own / name).is_file() for name in names):
        return own.name, _link_files(own, names, made)
    set_total(sum(sizes[name] or 0 for name in names))
    made.mkdir(parents=True, exist_ok=True)
    for name in names:
        try:
            with _without_the_hubs_bars():
                hub.hf_hub_download(repository, name, revision=revision, local_dir=made)
        except Exception as error:
            raise _hub_failure(download, error) from None
    remove_tree(made / ".cache")
    return revision, made


@contextmanager
def _without_the_hubs_bars() -> Iterator[None]:
    from huggingface_hub import utils

    were_shown = not utils.are_progress_bars_disabled()
    if were_shown:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            utils.enable_progress_bars()


def _users_copy(download: Download, model_cache: Path | None) -> Path | None:
    """The repository's snapshot in the folder that the user gave as `model_cache`."""
    name, wanted = f"models--{download.hub}".replace("/", "--"), download.revision or "main"
    for folder in HUB_FOLDERS if model_cache else ():
        cached = Path(str(model_cache)).expanduser().resolve() / folder / name
        ref = cached / "refs" / wanted
        snapshot = cached / "snapshots" / (ref.read_text().strip() if ref.is_file() else wanted)
        if snapshot.is_dir():
            return snapshot
    return None


def _link_files(source: Path, names: Iterable[str], target: Path) -> Path:
    remove_tree(target)
    target.mkdir(parents=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).symlink_to((source / name).resolve())
    return target


def _hub_failure(download: Download, error: Exception) -> Exception:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return error
    for cause in (error, error.__cause__):
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in _REFUSALS:
            return UserError(
                f"the hub refuses it (HTTP {status}). If it is gated or private, accept its terms "
                f"at https://{download.address} and set HF_TOKEN; else check its name and revision"
            )
    return _unreachable(error)


def _unreachable(error: object) -> InfraError:
    cause = without_credentials(str(error)).strip().partition("\n")[0].rstrip(".")
    return InfraError(
        f"{cause[:300] or type(error).__name__}. Try again, or run `medstage fetch` on a machine "
        "that reaches it and shares this one's cache",
        "network",
    )


def _from_url(download: Download, folder: Path, set_total: Callable[[int], None]) -> str:
    import httpx

    name = Path(unquote(urlsplit(download.address).path)).name or "download"
    target, digest = (folder.parent if download.unpack else folder) / name, hashlib.sha256()
    try:
        with (
            httpx.stream(
                "GET", str(download.url), follow_redirects=True, timeout=_SILENCE_SECONDS
            ) as reply,
            target.open("wb") as file,
        ):
            if reply.status_code in _REFUSALS:
                raise UserError(f"the server refuses it (HTTP {reply.status_code}). Check `url`")
            if not reply.is_success:
                raise _unreachable(f"the server answers HTTP {reply.status_code}")
            if reply.headers.get("content-type", "").startswith("text/html"):
                raise UserError("that is a web page, such as a login. Give the file's own `url`")
            set_total(int(reply.headers.get("content-length", 0)))
            for chunk in reply.iter_bytes():
                file.write(chunk)
                digest.update(chunk)
    except httpx.HTTPError as error:
        raise _unreachable(error) from None
    if download.sha256 not in (None, digest.hexdigest()):
        raise UserError(
            f"its SHA-256 is {digest.hexdigest()}, not {download.sha256}. If its publisher "
            "replaced it, correct `sha256`"
        )
    if download.unpack:
        _unpack(target, folder)
    return digest.hexdigest()


def _unpack(archive: Path, folder: Path) -> None:
    """Only plain files, since a link could lead to a file of the host."""

    def plain(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.data_filter(member, path) if member.isfile() else None

    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter=plain)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        raise UserError("it is not a sound zip or tar file. Check `url` and `unpack`") from None


def _from_git(download: Download, folder: Path) -> str:
    if shutil.which("git") is None:
        raise UserError("git is not on PATH. Install it")
    # The history stays out of the folder: it may hold files that `files` leaves out.
    places = {"GIT_DIR": str(folder.parent / "git"), "GIT_WORK_TREE": str(folder)}
    env = os.environ | places | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    settings = ["core.symlinks=false", "core.autocrlf=false"]
    settings += ["http.lowSpeedLimit=1", f"http.lowSpeedTime={_SILENCE_SECONDS}"]

    def git(*words: str) -> str:
        command = ["git", *(word for one in settings for word in ("-c", one)), *words]
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if done.returncode == 0:
            return done.stdout.strip()
        why = without_credentials(done.stderr).strip().partition("\n")[0].rstrip(".")
        if re.search(r"unable to access|timed out|early EOF|RPC failed|resolve host", done.stderr):
            raise _unreachable(why)
        raise UserError(f"git says: {why}. Check `git` and `revision`, and that you may read it")

    git("init", "--quiet")
    git("remote", "add", "origin", str(download.git))
    git("fetch", "--quiet", "--depth", "1", "origin", download.revision or "HEAD")
    git("checkout", "--quiet", "FETCH_HEAD")
    return git("rev-parse", "HEAD")


@contextmanager
def _bar(label: str, folder: Path, progress: Progress) -> Iterator[Callable[[int], None]]:
    """Shows how `folder` fills, whoever writes it. Call what it gives with the total in bytes."""
    total, over = [0], threading.Event()

    def show() -> None:
        while not over.wait(0.5):
            with suppress(OSError):
                done = sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
                progress(progress_line(label, done, total[-1]))

    progress(f"Downloading {label}")
    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield total.append
    finally:
        over.set()
        thread.join()


def progress_line(label: str, done: int, total: int) -> str:
    if not total:
        return f"Downloading {label}: {done / 1e6:,.0f} MB"
    filled = min(done, total) * _BAR_WIDTH // total
    bar = "#" * filled + "-" * (_BAR_WIDTH - filled)
    return f"Downloading {label} [{bar}] {min(done, total) / 1e6:,.0f} of {total / 1e6:,.0f} MB"
