"""Linux namespaces through bubblewrap, over the host's programs and the harness's Python."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sandboxes import gpus, host_python, layout
from sandboxes.base import Image, Progress
from sandboxes.served import ProcessSandbox

ISOLATION = ["--unshare-all", "--as-pid-1", "--cap-drop", "ALL", "--hostname", "sandbox"]
KERNEL = ["--proc", "/proc", "--dev", "/dev"]
# Root needs no capability to write these, and older bubblewrap leaves some of them writable.
KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/sys/devices/system/cpu")
# Parts of a prefix, never the whole: people keep projects in /usr/src, and more in conda's root.
PREFIX_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "ssl")
SYSTEM = ("/usr/share", "/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/localtime")
NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf")
OWN_PACKAGES = ("briefs", "harness", "medstage", "sandboxes", "tracks")
PACKAGES, GPU_PROGRAMS = "/medstage/python", "/medstage/gpu"


class BubblewrapSandbox(ProcessSandbox):
    name = "bubblewrap"

    @classmethod
    def unavailable(cls) -> str | None:
        if sys.platform != "linux":
            return "bubblewrap needs Linux. Use Docker."
        program = shutil.which("bwrap")
        if program is None:
            return "bwrap is not on PATH. Install the package `bubblewrap`."
        return _why_broken(program)

    @classmethod
    def unenforced(cls) -> Mapping[str, str]:
        found = {"cpus": "only the libraries' thread counts are set"}
        if reason := why_forks_are_unlimited():
            found["pids"] = reason
        return found

    @classmethod
    def ensure_image(cls, image: str | None, progress: Progress) -> Image:
        return host_python.host_image(cls.name, image)

    def _server_settings(self) -> dict[str, Any]:
        settings = super()._server_settings()
        settings["env"]["CUDA_VISIBLE_DEVICES"] = gpus.visible_devices(self.spec.gpus)
        if self._driver:
            settings["env"].setdefault("LD_LIBRARY_PATH", str(self._driver[0].parent))
        return settings | {
            "packages": list(_packages().values()),
            "limit_forks": why_forks_are_unlimited() is None,
        }

    def _engine_environment(self) -> dict[str, str]:
        env = super()._engine_environment()
        return {"PATH": f"{GPU_PROGRAMS}:{env['PATH']}"} if self.spec.gpus else env

    @functools.cached_property
    def _driver(self) -> list[Path]:
        return gpus.separate_driver(self.spec.gpus)

    def command(self) -> list[str]:
        program = shutil.which("bwrap") or "bwrap"
        command = [program, *ISOLATION, *KERNEL, *_system_mounts(), *self._identity()]
        command += _read_only(KERNEL_SETTINGS)
        if self.spec.network == "open":
            command += ["--share-net", *_read_only(NAME_SERVICE)]
        else:
            command += ["--ro-bind", str(self._layout.control / "hosts"), "/etc/hosts"]
        if _has_size_option(program):
            command += ["--size", str(self.spec.memory_bytes // 2)]
        command += ["--tmpfs", "/dev/shm"]
        for bind in self._layout.binds:
            command += ["--bind" if bind.writable else "--ro-bind", str(bind.source), bind.target]
        command += [*_python_mounts(), *self._gpu_mounts()]  # after /tmp, which may hold either
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        return [*command, str(host_python.interpreter()), "-S", *self.server_arguments()]

    def _identity(self) -> list[str]:
        control = self._layout.control
        user = f"agent:x:{os.getuid()}:{os.getgid()}::{layout.HOME}:/bin/bash\n"
        (control / "passwd").write_text(user)
        (control / "group").write_text(f"agent:x:{os.getgid()}:\n")
        (control / "hosts").write_text("127.0.0.1 localhost sandbox\n")
        names = ("passwd", "group")
        return [word for n in names for word in ("--ro-bind", str(control / n), f"/etc/{n}")]

    def _gpu_mounts(self) -> list[str]:
        own = [str(gpu.device) for gpu in gpus.leased(self.spec.gpus)]
        if not own:
            return []
        devices = [*gpus.SHARED_DEVICES, *own]
        words = [word for device in devices for word in ("--dev-bind-try", device, device)]
        words += ["--ro-bind", str(shutil.which("nvidia-smi")), f"{GPU_PROGRAMS}/nvidia-smi"]
        return words + _read_only(["/sys", *self._driver])


def why_forks_are_unlimited() -> str | None:
    """Why RLIMIT_NPROC, the only hard limit without a cgroup, does not hold; None if it does."""
    watched = "so a burst of forks is ended only after it has passed the limit"
    if os.getuid() == 0:
        return f"the kernel exempts root, {watched}"
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 14]:
        return f"Linux before 5.14 cannot count one sandbox's processes, {watched}"
    return None


@functools.cache
def _why_broken(program: str) -> str | None:
    command = [program, *ISOLATION, *KERNEL, *_system_mounts(), "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not run ({type(error).__name__}). Reinstall `bubblewrap`."
    if done.returncode == 0:
        return None
    return (
        f"bwrap cannot make a sandbox here ({' '.join(done.stderr.split())}). "
        "Ask an administrator to allow unprivileged user namespaces."
    )


@functools.cache
def _has_size_option(program: str) -> bool:
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, env={}).stdout


def _read_only(paths: Iterable[str | Path]) -> list[str]:
    return [word for p in paths if Path(p).exists() for word in ("--ro-bind", str(p), str(p))]


def _prefix_mounts(prefix: Path) -> list[str]:
    words = []
    for path in (prefix / part for part in PREFIX_PARTS):
        is_link = path.is_symlink() and prefix == Path("/")
        words += ["--symlink", str(path.readlink()), str(path)] if is_link else _read_only([path])
    return words


def _system_prefixes() -> list[Path]:
    return [Path("/usr"), Path("/usr/local"), Path("/")]


def _system_mounts() -> list[str]:
    prefixes = [word for prefix in _system_prefixes() for word in _prefix_mounts(prefix)]
    return prefixes + _read_only(SYSTEM)


def _packages() -> dict[Path, str]:
    """Each folder of packages, and its place inside: the host's path may name the checkout."""
    folders = host_python.importable()
    return {folder: f"{PACKAGES}/{n}/{folder.name}" for n, folder in enumerate(folders)}


def _python_mounts() -> list[str]:
    prefixes = {Path(sys.base_prefix).resolve(), Path(sys.base_prefix)} - set(_system_prefixes())
    words = [word for prefix in sorted(prefixes) for word in _prefix_mounts(prefix)]
    places = [*_packages().items()]
    for folder, target in places:
        words += ["--ro-bind", str(folder), target]
    for prefix in [*prefixes, Path("/usr"), Path("/usr/local")]:
        places += [(folder, str(folder)) for folder in prefix.glob("lib*/python3*/*-packages")]
    # Our own code is covered wherever it is installed: its generators can remake references.
    for folder, target in places:
        if (folder / "medstage").is_dir():
            for name in (name for name in OWN_PACKAGES if (folder / name).is_dir()):
                words += ["--tmpfs", f"{target}/{name}", "--remount-ro", f"{target}/{name}"]
    return words
