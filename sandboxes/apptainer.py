"""Apptainer, for clusters that have no Docker. Nothing here needs root."""

from __future__ import annotations

import csv
import functools
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandboxes import gpus, layout, recipe
from sandboxes.base import Image, Progress, SandboxError
from sandboxes.served import ProcessSandbox

# A site's own binds usually show every home and scratch folder, and so the references.
CONTAINED = ["--containall", "--cleanenv", "--no-mount", "bind-paths,hostfs,cwd,home,tmp"]
ENGINE_VARIABLES = ("PATH", "HOME", "TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR")
BUILD_VARIABLES = ("APPTAINER_BIND", "APPTAINER_BINDPATH", "APPTAINER_MOUNT")
"""Left out of a build's environment: a writable image has no place for a site's mounts."""


class ApptainerSandbox(ProcessSandbox):
    name = "apptainer"

    @classmethod
    def unavailable(cls) -> str | None:
        if sys.platform != "linux":
            return "Apptainer needs Linux. Use Docker."
        program = shutil.which("apptainer")
        if program is None:
            return "apptainer is not on PATH. Install it, or load your cluster's module for it."
        return _why_broken(program)

    @classmethod
    def unenforced(cls) -> Mapping[str, str]:
        return {
            "pids": "a burst of forks is ended only after it has passed the limit",
            "cpus": "only the libraries' thread counts are set; Slurm's own limit still applies",
            "gpus": "--nv shows every device that the job may use; CUDA_VISIBLE_DEVICES is set",
        }

    @classmethod
    def ensure_image(cls, image: str | None, progress: Progress) -> Image:
        wanted = recipe.Recipe.named(image)
        try:
            if wanted is not None:
                return _image_at(_ensure_built(wanted, progress))
            path = Path(str(image)).expanduser()
            if path.exists():
                return _image_at(path.resolve())
        except OSError as error:
            raise SandboxError(
                f"Apptainer's image could not be stored: {error}. Set MEDSTAGE_APPTAINER_IMAGES "
                "to a writable folder with room."
            ) from error
        raise SandboxError(
            f"The image {image} does not exist. Give `slim`, `full`, or the path of a SIF file or "
            "folder; `apptainer pull docker://NAME` makes one from a Docker image."
        )

    def _server_settings(self) -> dict[str, Any]:
        settings = super()._server_settings()
        settings["env"]["CUDA_VISIBLE_DEVICES"] = gpus.visible_devices(self.spec.gpus)
        return settings

    def _engine_environment(self) -> dict[str, str]:
        """APPTAINERENV_* and APPTAINER_BIND would let the host in, so little is passed on."""
        return {name: os.environ[name] for name in ENGINE_VARIABLES if name in os.environ}

    def command(self) -> list[str]:
        command = [*_exec(), "--no-init", "--pwd", "/"]
        if self.spec.network != "open":
            command += ["--net", "--network", "none"]
        if gpus.start_driver(self.spec.gpus):
            command.append("--nv")
        if Path(self.spec.image.reference).is_file() and not _can_mount_sif():
            command.append("--unsquash")
        hosts = self._layout.control / "hosts"
        hosts.write_text("127.0.0.1 localhost\n")
        if self.spec.network == "open":
            hosts = Path("/etc/hosts")
        for bind in [*self._layout.binds, layout.Bind(hosts, "/etc/hosts")]:
            command += _mount(bind)
        return [*command, self.spec.image.reference, "python3", *self.server_arguments()]


def images_folder() -> Path:
    if chosen := os.environ.get("MEDSTAGE_APPTAINER_IMAGES"):
        return Path(chosen).absolute()
    if cache := os.environ.get("MEDSTAGE_CACHE"):
        return Path(cache).absolute() / "images"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "medstage" / "images"


def _exec() -> list[str]:
    # As root, Apptainer would otherwise keep every capability.
    return [shutil.which("apptainer") or "apptainer", "--silent", "exec", "--no-privs", *CONTAINED]


def _mount(bind: layout.Bind) -> list[str]:
    """The option is a row of CSV, which lets a path hold commas and colons."""
    row = io.StringIO()
    fields = ["type=bind", f"source={bind.source}", f"destination={bind.target}"]
    csv.writer(row, lineterminator="").writerow(fields if bind.writable else [*fields, "ro"])
    return ["--mount", row.getvalue()]


def _image_at(path: Path) -> Image:
    return Image(str(path), f"sha256:{recipe.fingerprint(path)}")


@functools.cache
def _why_broken(program: str) -> str | None:
    """Without a setuid starter, Apptainer needs user namespaces."""
    try:
        done = subprocess.run([program, "buildcfg"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not run ({type(error).__name__}). Reinstall Apptainer."
    if done.returncode != 0:
        return f"{program} does not run ({' '.join(done.stderr.split())}). Reinstall Apptainer."
    if os.getuid() == 0 or "APPTAINER_SUID_INSTALL=1" in done.stdout:
        return None
    limit = Path("/proc/sys/user/max_user_namespaces")
    if limit.exists() and int(limit.read_text()) == 0:
        return "Apptainer needs user namespaces here. Ask an administrator to allow them."
    return None


def _can_mount_sif() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


def _wants_sif() -> bool:
    """A SIF is one file, which suits quotas. Without FUSE it would be unpacked for every run."""
    chosen = os.environ.get("MEDSTAGE_APPTAINER_FORMAT")
    if chosen and chosen not in ("sif", "directory"):
        raise SandboxError(f"MEDSTAGE_APPTAINER_FORMAT is {chosen!r}. Set it to sif or directory.")
    return chosen == "sif" if chosen else _can_mount_sif()


def _ensure_built(wanted: recipe.Recipe, progress: Progress) -> Path:
    folder = images_folder() / f"{wanted.name}-{wanted.version}"
    sif = folder.with_suffix(".sif")

    def built() -> Path | None:
        return next((path for path in (sif, folder) if path.exists()), None)

    if found := built():
        return found
    folder.parent.mkdir(parents=True, exist_ok=True)
    with recipe.one_builder(folder.with_suffix(".lock"), progress):
        if found := built():
            return found
        target = sif if _wants_sif() else folder
        progress(f"Building the {wanted.name} image, once, from {wanted.base}")
        with tempfile.TemporaryDirectory(prefix=".building-", dir=folder.parent) as scratch:
            result = _build(wanted, Path(scratch), progress, as_sif=target == sif)
            if not target.exists():  # where locks do not work, another run may have won
                result.rename(target)
        return target


def _build(wanted: recipe.Recipe, scratch: Path, progress: Progress, *, as_sif: bool) -> Path:
    """Installs into a folder that the user owns, which needs neither root nor --fakeroot."""
    env = {name: value for name, value in os.environ.items() if name not in BUILD_VARIABLES}
    env.setdefault("APPTAINER_TMPDIR", str(scratch))

    def run(*command: str | Path) -> None:
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=env,
        ) as process:
            last = recipe.report(process.stdout or (), progress)
        if process.returncode != 0:
            raise wanted.failure(last)

    root, base = scratch / "root", wanted.base_path
    if base and base.is_file() and base.suffix != ".sif":
        (scratch / "base").mkdir()
        run("tar", "-xf", base, "-C", scratch / "base", "--exclude=./dev/*", "--exclude=dev/*")
        base = scratch / "base"
    source = base or (wanted.base if "://" in wanted.base else f"docker://{wanted.base}")
    run("apptainer", "build", "--sandbox", "--fix-perms", root, source)
    (root / "etc" / "resolv.conf").touch()
    with wanted.mounts() as needed:
        binds = [layout.Bind(mount.source, mount.target) for mount in needed]
        binds += [layout.Bind(Path("/etc/hosts"), "/etc/hosts")]
        binds += [layout.Bind(Path(tempfile.mkdtemp(dir=scratch)), "/tmp", writable=True)]
        for bind in binds:
            _make_mount_point(root / bind.target.lstrip("/"), bind.source)
        options = [word for bind in binds for word in _mount(bind)]
        run(*_exec(), "--writable", "--pwd", "/", *options, root, *wanted.command)
    if not as_sif:
        return root
    progress("Packing the image into a SIF file")
    run("apptainer", "build", scratch / "image.sif", root)
    return scratch / "image.sif"


def _make_mount_point(path: Path, source: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        path.mkdir(exist_ok=True)
    else:
        path.touch()
