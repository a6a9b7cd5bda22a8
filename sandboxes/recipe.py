"""What Docker and Apptainer share in building an image from a recipe."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sandboxes import host_settings, layout, owner
from sandboxes.base import Mount, Progress, SandboxError

FOLDER = Path(__file__).parent / "recipes"
CUDA_12 = "full-cuda12"
FILES = {
    "slim": ("install.sh", "slim.txt"),
    "full": ("install.sh", "slim.txt", "full.txt"),
    CUDA_12: ("install.sh", "slim.txt", f"{CUDA_12}.txt"),
}
DEFAULT = "slim"
DEFAULT_BASE = "python:3.11-bookworm"
"""It brings git, curl and a compiler, which Apptainer could not add without root."""
BUILD = "/medstage/build"
_CUDA_13_DRIVER, _CUDA_13_CAPABILITY = 580, 7.5


@dataclass(frozen=True)
class Recipe:
    name: str
    base: str
    """An image's name, or the path of a root file system as a tar file."""

    @classmethod
    def named(cls, image: str | None) -> Recipe | None:
        name = image or DEFAULT
        base = os.environ.get("MEDSTAGE_BASE_IMAGE") or DEFAULT_BASE
        return cls(name, base) if name in FILES else None

    @property
    def base_path(self) -> Path | None:
        if not self.base.startswith(("/", ".", "~")):
            return None
        path = Path(self.base).expanduser().resolve()
        if not path.exists():
            raise SandboxError(
                f"The base image {path} does not exist. Correct MEDSTAGE_BASE_IMAGE."
            )
        return path

    @property
    def version(self) -> str:
        """Changes with the recipe and with the base."""
        path = self.base_path
        base = fingerprint(path) if path else self.base
        texts = [(FOLDER / name).read_bytes() for name in FILES[self.name]]
        return hashlib.sha256(b"\0".join([base.encode(), *texts])).hexdigest()[:16]

    @property
    def command(self) -> list[str]:
        return ["/bin/sh", f"{BUILD}/install.sh", self.name]

    @contextlib.contextmanager
    def mounts(self) -> Iterator[list[Mount]]:
        """What `command` needs. Credentials are in a mounted file, so no image records them."""
        folder = owner.make_folder()
        try:
            for name in FILES[self.name]:
                shutil.copyfile(FOLDER / name, folder / name)
            settings, mounts = pip_access()
            lines = [f"export {name}={shlex.quote(value)}\n" for name, value in settings.items()]
            (folder / "settings.sh").write_text("".join(lines))
            yield [Mount(folder, BUILD), *mounts]
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def failure(self, why: str) -> SandboxError:
        return SandboxError(
            f"The {self.name} image could not be built from {self.base}: {why} Check the network "
            "and pip's index, or set MEDSTAGE_BASE_IMAGE to an image with bash, Python and pip."
        )


def why_too_old_for_full() -> str | None:
    """Why the CUDA 13 of the image `full` cannot use this machine's GPUs; None if it may."""
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    for driver, capability in re.findall(r"(?m)^(\d+)[\d.]*, (\d+\.\d+)", listed):
        if int(driver) < _CUDA_13_DRIVER:
            return f"the NVIDIA driver is {driver}, and CUDA 13 needs {_CUDA_13_DRIVER} or later"
        if float(capability) < _CUDA_13_CAPABILITY:
            return f"a GPU has compute capability {capability}, which CUDA 13 has dropped"
    return None


def fingerprint(path: Path) -> str:
    """Stands for a large file's content, without reading it."""
    status = path.stat()
    return hashlib.sha256(f"{status.st_size} {int(status.st_mtime)}".encode()).hexdigest()


def report(lines: Iterable[str], progress: Progress) -> str:
    """Pass on a build's output, and return the line that best explains a failure."""
    last = ""
    for line in filter(None, map(str.strip, lines)):
        last = host_settings.without_credentials(line)[:300]
        progress(last)
    return last.rstrip(".") + "."


@contextlib.contextmanager
def one_builder(
    lock: Path, progress: Progress, doing: str = "building the image"
) -> Iterator[None]:
    """Spares runs that start together from all building. A build is safe without it too."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(lock.open("a"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another run that is {doing}")
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def pip_access() -> tuple[dict[str, str], tuple[Mount, ...]]:
    """The variables and mounts with which pip works as on the host. Never for an agent's use."""
    mounts: list[Mount] = []
    pip = host_settings.pip_settings()
    values = {name: pip.get(name, []) for name in host_settings.INDEX_SETTINGS}
    # A local index may link to files anywhere, so only folders of wheels come along.
    for name in ("index-url", "extra-index-url", "find-links"):
        values[name] = list(filter(host_settings.is_remote, values[name]))
    for link in pip.get("find-links", []):
        folder = Path(unquote(urlsplit(link).path) if link.startswith("file:") else link)
        if folder.is_dir():
            mounts.append(Mount(folder.resolve(), f"{layout.WHEELS}-{len(mounts)}"))
            values["find-links"].append(mounts[-1].target)
    settings = {host_settings.pip_variable(n): " ".join(v) for n, v in values.items() if v}
    if bundle := host_settings.ca_bundle():
        mounts.append(Mount(bundle, layout.CERTIFICATES))
        settings["PIP_CERT"] = layout.CERTIFICATES
    return settings | host_settings.proxy_variables(), tuple(mounts)
