"""Examine this machine: sandboxes, file events, GPUs, keys and extras."""

from __future__ import annotations

import os
import platform
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.agents.registry import PROGRAMS, program_versions
from harness.machine.gpus import visible_gpus
from harness.machine.staging import scratch_dir
from sandboxes.registry import choose, get_backend, names
from tracks.catalog.finding import cache_dir

_EXTRAS = {"dicom": "highdicom", "parquet": "pyarrow", "monai": "monai", "paper": "radgraph"}
_WATCHES = Path("/proc/sys/fs/inotify/max_user_watches")


def examine() -> dict[str, Any]:
    sandboxes = {}
    for name in names():
        backend = get_backend(name)
        why = backend.unavailable()
        sandboxes[name] = {
            "unavailable": why,
            "unenforced": {} if why else dict(backend.unenforced()),
        }
    keys = sorted(name for name, value in os.environ.items() if name.endswith("_API_KEY") and value)
    extras = [extra for extra, module in _EXTRAS.items() if find_spec(module)]
    scratch = scratch_dir(None)
    return {
        "auto": choose("auto", allow_local=True).name,
        "sandboxes": sandboxes,
        "machine": {
            "python": f"{platform.python_version()} on {platform.system()}",
            "observer": _observer(),
            "gpus": ", ".join(visible_gpus()) or "None found.",
            "slurm": "sbatch is on the path." if shutil.which("sbatch") else "No sbatch found.",
            "keys": ", ".join(keys) or "None set. The scripted controls and --api-base need none.",
            "extras": ", ".join(extras) or "None installed.",
            "programs": ", ".join(map(_program, PROGRAMS)),
            "cache": str(cache_dir()),
            "scratch": f"{scratch}, {shutil.disk_usage(scratch).free / (1 << 30):.0f} GiB free",
        },
    }


def _program(name: str) -> str:
    version = program_versions(name)[name]
    installed = any((cache_dir() / "agents").glob(f"{name}-{version}-*"))
    return f"{name} {version}" + (" (installed)" if installed else "")


def _observer() -> str:
    if not _WATCHES.exists():
        return "No inotify here, so files are watched from inside the sandbox."
    return f"inotify, with room to watch {int(_WATCHES.read_text()):,} folders."
