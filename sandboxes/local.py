"""Commands as ordinary processes of the user, with no isolation."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandboxes import gpus, host_python
from sandboxes.base import Image, Progress
from sandboxes.inside.home import link
from sandboxes.inside.processes import HAS_PROC, all_pids, kill, read_proc
from sandboxes.served import ProcessSandbox

MARK = "MEDSTAGE_SANDBOX_ID"


class LocalSandbox(ProcessSandbox):
    name = "local"
    isolated = False

    @classmethod
    def unavailable(cls) -> str | None:
        return None

    @classmethod
    def unenforced(cls) -> Mapping[str, str]:
        watched = "watched by a process that a command can kill" if HAS_PROC else "not measured"
        return {
            "memory": watched,
            "pids": watched,
            "cpus": "only the libraries' thread counts are set",
            "gpus": "only CUDA_VISIBLE_DEVICES is set",
            "network": "commands share the host's network",
        }

    @classmethod
    def ensure_image(cls, image: str | None, progress: Progress) -> Image:
        return host_python.host_image(cls.name, image)

    def command(self) -> list[str]:
        return [str(host_python.interpreter()), "-S", *self.server_arguments()]

    def _engine_environment(self) -> dict[str, str]:
        env, smi = super()._engine_environment(), shutil.which("nvidia-smi")
        return {"PATH": f"{env['PATH']}:{Path(smi).parent}"} if self.spec.gpus and smi else env

    def _server_settings(self) -> dict[str, Any]:
        settings = super()._server_settings()
        settings["env"][MARK] = self._layout.control.name
        settings["env"]["CUDA_VISIBLE_DEVICES"] = ",".join(self.spec.gpus)
        if driver := gpus.separate_driver(self.spec.gpus):
            settings["env"].setdefault("LD_LIBRARY_PATH", str(driver[0].parent))
        if os.pathsep in settings["env"]["HOME"]:  # PATH could not name a folder below it
            link(self._layout.control / "home", settings["env"]["HOME"])
            settings["env"]["VIRTUAL_ENV"] = str(self._layout.control / "home" / ".venv")
        return settings | {
            "script_folders": [str(self._layout.control / "commands")],
            "packages": [str(folder) for folder in host_python.importable()],
        }

    def _terminate(self) -> None:
        """A server that was killed has left its commands running: find them by their mark."""
        process = self._process
        super()._terminate()
        if process and process.returncode != 0 and HAS_PROC:
            mark = f"{MARK}={self._layout.control.name}".encode()
            for pid in all_pids():
                if mark in read_proc(pid, "environ").split(b"\0"):
                    kill(pid)
