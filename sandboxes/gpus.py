"""From leased device ids to NVIDIA's device files and driver."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sandboxes.base import GpuError, Sandbox

SHARED_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
CUDA_SECONDS = 120
TRY_CUDA = """
import ctypes, os, sys
try:
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
except OSError:
    sys.exit("libcuda.so.1 cannot be loaded")
if code := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    sys.exit(f"the driver gives error {code}")
with open("/proc/self/maps") as maps:
    library = next(line for line in maps if "/libcuda.so" in line).split(None, 5)[5]
print(count.value, os.path.dirname(library))
"""
"""Prints the number of devices that CUDA sees, and the folder of the driver's libraries."""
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
            [sys.executable, "-I", "-c", TRY_CUDA],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(uuids)},
            capture_output=True,
            text=True,
            timeout=CUDA_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GpuError("CUDA hangs on this machine. Check the NVIDIA driver.") from None
    if done.returncode:
        raise GpuError(
            f"CUDA fails on this machine: {_last_line(done.stderr)}. Check the NVIDIA driver."
        )
    folder = Path(done.stdout.strip().partition(" ")[2])
    return sorted(path for pattern in _DRIVER_LIBRARIES for path in folder.glob(pattern))


def separate_driver(ids: tuple[str, ...]) -> list[Path]:
    """The driver's libraries, if they lie outside the system's folders, as on Kubernetes."""
    return [path for path in start_driver(ids) if not str(path).startswith(_SYSTEM_LIBRARIES)]


def check_inside(sandbox: Sandbox) -> None:
    """Raise unless CUDA in a started sandbox sees as many devices as were leased."""
    if not (wanted := len(leased(sandbox.spec.gpus))):
        return
    done = sandbox.execute("python", TRY_CUDA, CUDA_SECONDS)
    seen = done.stdout.partition(" ")[0]
    if done.exit_code or seen != str(wanted):
        cause = _last_line(done.stderr) if done.exit_code else f"it sees {seen} of {wanted} GPUs"
        raise GpuError(
            f"CUDA fails in the {sandbox.name} sandbox: {cause}. Check the NVIDIA driver, or try "
            "another --sandbox."
        )


def _last_line(stderr: str) -> str:
    return stderr.strip().rpartition("\n")[2].rstrip(".") or "the program crashed"
