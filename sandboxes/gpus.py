"""From leased device ids to NVIDIA's device files and driver."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandboxes.base import CommandResult, GpuError, Sandbox
from sandboxes.inside import cuda

SHARED_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
CUDA_SECONDS = 120
_SYSTEM_LIBRARIES = ("/lib", "/usr/lib", "/usr/local/lib")
_DRIVER_LIBRARIES = ("libcuda.so*", "libcudadebugger.so*", "libnvcuvid.so*", "libnvidia-*.so*")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    device: Path


def leased(ids: tuple[str, ...]) -> list[Gpu]:
    """The GPUs with these indexes or UUIDs; none on a machine without NVIDIA's driver.

    The number in a device file's name is not the index, so nvidia-smi is asked for both.
    """
    if not ids or not shutil.which("nvidia-smi"):
        return []
    try:
        report = subprocess.run(
            ["nvidia-smi", "-q"], capture_output=True, text=True, timeout=60, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise GpuError(f"nvidia-smi failed: {error} Check the NVIDIA driver.") from error
    found = re.findall(r"GPU UUID\s*: (\S+).*?Minor Number\s*: (\S+)", report, re.DOTALL)
    gpus = [Gpu(uuid, Path(f"/dev/nvidia{minor}")) for uuid, minor in found]
    known = {name: gpu for index, gpu in enumerate(gpus) for name in (str(index), gpu.uuid)}
    if unknown := [name for name in ids if name not in known]:
        raise GpuError(
            f"This machine has no GPU {unknown[0]!r}. Name a whole GPU by the index or the UUID "
            "that `nvidia-smi -L` shows."
        )
    return [known[name] for name in ids]


def device_files(ids: tuple[str, ...]) -> list[Path]:
    """What a sandbox must be able to open, of what exists."""
    own = [gpu.device for gpu in leased(ids)]
    return [path for path in (*own, *map(Path, SHARED_DEVICES)) if own and path.exists()]


def visible_devices(ids: tuple[str, ...]) -> str:
    """A value for CUDA_VISIBLE_DEVICES. Unlike an index, a UUID means the same everywhere."""
    return ",".join([gpu.uuid for gpu in leased(ids)] or ids)


def start_driver(ids: tuple[str, ...]) -> list[Path]:
    """Use CUDA once on the host, and name the driver's libraries; none without a driver.

    The first use after a boot makes /dev/nvidia-uvm, which a sandbox has no right to do.
    """
    if not (uuids := [gpu.uuid for gpu in leased(ids)]):
        return []
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-c", _trial(launch=False)],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(uuids)},
            capture_output=True,
            text=True,
            timeout=CUDA_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GpuError("CUDA hangs on this machine. Check the NVIDIA driver.") from None
    found = _findings(done.stdout, done.stderr)
    if "failure" in found:
        raise GpuError(f"CUDA fails on this machine: {found['failure']}. Check the NVIDIA driver.")
    folder = Path(found["libraries"])
    return sorted(path for pattern in _DRIVER_LIBRARIES for path in folder.glob(pattern))


def separate_driver(ids: tuple[str, ...]) -> list[Path]:
    """The driver's libraries, if they lie outside the system's folders, as on Kubernetes."""
    return [path for path in start_driver(ids) if not str(path).startswith(_SYSTEM_LIBRARIES)]


class GpuCheck:
    """Made in a started sandbox, it raises GpuError unless a kernel runs on each leased device."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._wanted = len(leased(sandbox.spec.gpus))
        if self._wanted:
            done = sandbox.execute("python", _trial(launch=True), CUDA_SECONDS)
            remedy = (
                "Check the NVIDIA driver. One before 580, or a V100, needs `--image full-cuda12`."
            )
            self._python = self._read(done, remedy)["python"]

    def again(self, end_jobs: bool = False) -> None:
        """Raise if the sandbox has lost its devices, as a container can while the host is well.

        It launches nothing, since the agent's own jobs may hold all of a device's memory, and
        it uses nothing that the agent could have installed.
        """
        if not self._wanted:
            return
        if end_jobs:
            self._sandbox.interrupt()
        command = shlex.join([self._python, "-I", "-S", "-c", _trial(launch=False)])
        done = self._sandbox.execute("bash", command, CUDA_SECONDS)
        if done.ended_by in (None, "timeout"):  # other limits are the agent's to have used up
            self._read(done, "It worked when the run began. Check the node, and run it again.")

    def _read(self, done: CommandResult, remedy: str) -> dict[str, Any]:
        found = _findings(done.stdout, done.stderr)
        if found.get("devices") != self._wanted:
            cause = found.get("failure") or f"it sees {found['devices']} of {self._wanted} GPUs"
            raise GpuError(f"CUDA fails in the {self._sandbox.name} sandbox: {cause}. {remedy}")
        return found


def _trial(launch: bool) -> str:
    return f"{Path(cuda.__file__).read_text('utf-8')}\nmain({launch})\n"


def _findings(stdout: str, stderr: str) -> dict[str, Any]:
    try:
        found: dict[str, Any] = json.loads(stdout.strip().rpartition("\n")[2])
    except ValueError:
        return {"failure": stderr.strip().rpartition("\n")[2].rstrip(".") or "the trial crashed"}
    return found
