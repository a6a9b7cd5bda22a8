"""What all backends share: a command server in the sandbox, and one channel to it."""

from __future__ import annotations

import base64
import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time
import zlib
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandboxes import layout, owner
from sandboxes.base import CommandResult, HostRequest, Language, Sandbox, SandboxError, SandboxSpec
from sandboxes.channel import Channel, ChannelClosed
from sandboxes.inside.processes import kill

if TYPE_CHECKING:
    from sandboxes.proxy import Proxy

START_SECONDS = 300.0
"""Generous: Apptainer may first have to unpack an image from a shared file system."""
GRACE_SECONDS = 60.0
"""How long past a command's timeout the server may take to answer."""
STOP_SECONDS = 10.0
MAX_TIMEOUT_SECONDS = 1e7
BOOT = "import sys; sys.path.append(sys.argv[1]); from inside.server import main; main()"
RESTARTED = (
    "The sandbox stopped responding and was restarted. The command's output and all background "
    "jobs are lost; files are kept."
)


class ServedSandbox(Sandbox):
    """A backend supplies `_launch`, `_terminate` and `_raise_if_engine_failed`."""

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._lock = threading.RLock()
        self._cleanup = contextlib.ExitStack()
        self._channel: Channel | None = None
        self._executing = False
        self._proxy: Proxy | None = None
        self._layout: layout.Layout

    @classmethod
    def sweep(cls) -> list[str]:
        return owner.sweep_folders()

    def start(self) -> None:
        with self._lock:
            try:
                self._prepare()
                self._connect(restarted=False)
            except BaseException as error:
                self.stop()
                if isinstance(error, OSError):
                    raise SandboxError(
                        f"The {self.name} sandbox did not start: {error}. Run `medstage doctor`."
                    ) from error
                raise

    def execute(self, language: Language, code: str, timeout: float, tag: int = 0) -> CommandResult:
        channel, began = self._channel, time.monotonic()
        if channel is None:
            raise SandboxError(f"The {self.name} sandbox is not running. Start it first.")
        timeout = min(max(timeout, 0), MAX_TIMEOUT_SECONDS)
        request = {"language": language, "code": code, "timeout": timeout, "tag": tag}
        self._executing = True
        try:
            reply = channel.ask(request, timeout + GRACE_SECONDS)
        except ChannelClosed:
            seconds = time.monotonic() - began
            self._restart()
            return CommandResult(137, "", _with_notes("", [RESTARTED]), seconds, "sandbox_restart")
        finally:
            self._executing = False
        return CommandResult(
            exit_code=reply["exit_code"],
            stdout=reply["stdout"],
            stderr=_with_notes(reply["stderr"], reply["notes"]),
            seconds=reply["seconds"],
            ended_by=reply["ended_by"],
            background=tuple(reply["background"]),
            hosts=self.take_hosts(),
            busy=tuple(reply["busy"]),
        )

    def take_hosts(self) -> tuple[HostRequest, ...]:
        return self._proxy.take_requests() if self._proxy else ()

    def file_events(self, noise: str) -> dict[str, list[str]] | None:
        channel = self._channel
        if channel is None or self._executing:  # as while a program is the agent
            return None
        roots = {"workspace": layout.WORKSPACE, "tmp": layout.TMP, "home": layout.HOME}
        fixed = {"data": layout.DATA, "models": layout.MODELS}
        fixed |= {"cache": layout.MODEL_CACHE} if self.spec.places.model_cache else {}
        paths = {name: self._layout.path(path) for name, path in (roots | fixed).items()}
        try:
            reply = channel.ask(
                {"watch": paths, "fixed": list(fixed), "noise": noise}, START_SECONDS
            )
        except ChannelClosed:  # the next command restarts the sandbox
            return None
        return (
            json.loads(zlib.decompress(base64.b64decode(reply["seen"]))) if reply["seen"] else None
        )

    def interrupt(self) -> None:
        if channel := self._channel:
            channel.tell({"interrupt": True})

    def stop(self) -> None:
        with self._lock:
            try:
                self._disconnect()
            finally:
                self._cleanup.close()

    @abstractmethod
    def _launch(self) -> Channel:
        """Start `server_arguments` on a Python in a new sandbox, connected to the channel."""

    @abstractmethod
    def _terminate(self) -> None:
        """End what `_launch` started, if anything. The channel is closed by now."""

    @abstractmethod
    def _raise_if_engine_failed(self) -> None:
        """The channel broke: raise SandboxError unless the cause lies inside the sandbox."""

    def server_arguments(self) -> list[str]:
        return ["-I", "-B", "-c", BOOT, self._layout.path(layout.CONTROL)]

    def _server_settings(self) -> dict[str, Any]:
        """What `inside.server` is told at its start. A backend may override entries."""
        return {
            "env": self._layout.environment(),
            "workspace": self._layout.path(layout.WORKSPACE),
            "script_folders": ["/dev/shm/.commands", f"{layout.HOME}/.commands"],
            "packages": None,
            "links": self._layout.links(),
            "bridges": self._layout.bridges(),
            "memory_bytes": self.spec.memory_bytes,
            "pids": self.spec.pids,
            "has_cgroup": False,  # then the server measures memory itself
            "limit_forks": False,
        }

    def _prepare(self) -> None:
        control = owner.make_folder()
        self._cleanup.callback(shutil.rmtree, control, ignore_errors=True)
        (control / "empty").touch()
        (control / "inside").mkdir()
        for source in (Path(__file__).parent / "inside").glob("*.py"):
            shutil.copyfile(source, control / "inside" / source.name)
        self._layout = layout.Layout(self.spec, control, isolated=self.isolated)
        if self.spec.network == "allowlist":
            from sandboxes.proxy import Proxy

            self._proxy = Proxy(
                control / layout.PROXY_SOCKET, self.spec.allowed_hosts, self.spec.mirrors
            )
            self._cleanup.callback(self._proxy.close)

    def _connect(self, *, restarted: bool) -> None:
        self._channel = channel = self._launch()
        settings = self._server_settings() | {"restarted": restarted}
        try:
            channel.ask(settings, START_SECONDS)
        except ChannelClosed as error:
            said = channel.noise.decode(errors="replace").strip().splitlines()
            raise SandboxError(
                f"The {self.name} sandbox did not start: {said[-1] if said else error}. Check that "
                "the image has bash and Python 3.8 or newer, and run `medstage doctor`."
            ) from error

    def _disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.hang_up()
        try:
            self._terminate()
        finally:
            if channel:
                channel.close()

    def _restart(self) -> None:
        with self._lock:
            if self._channel is None:
                raise SandboxError(f"The {self.name} sandbox was stopped during a command.")
            try:
                self._raise_if_engine_failed()
                self._disconnect()
                self._connect(restarted=True)
            except OSError as error:
                raise SandboxError(
                    f"The {self.name} sandbox did not restart: {error}. Run `medstage doctor`."
                ) from error


class ProcessSandbox(ServedSandbox):
    """A backend whose engine is a child process of the harness. It is public."""

    _process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self) -> list[str]:
        """The command line that mounts `binds`, and runs a Python with `server_arguments`."""

    @property
    def binds(self) -> list[layout.Bind]:
        """In the order of mounting. Each has a `source`, a `target` and `writable`."""
        return self._layout.binds

    def _engine_environment(self) -> dict[str, str]:
        return {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"}

    def _launch(self) -> Channel:
        command = self.command()
        ours, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps the terminal, and with it Ctrl-C, away from the sandbox.
            self._process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=theirs.fileno(),
                env=self._engine_environment(),
                cwd="/",
                start_new_session=True,
            )
        return Channel(ours)

    def _terminate(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            kill(-process.pid)
            process.wait()

    def _raise_if_engine_failed(self) -> None:
        """Commands cannot signal the engine or process 1, so a signal came from outside."""
        if self._process is None or not self.isolated:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._process.wait(2)
            if status < 0 or status in (137, 143):
                raise SandboxError(
                    f"The {self.name} sandbox was killed from outside, perhaps by the scheduler or "
                    "for lack of memory on the machine. Start the run again."
                )


def _with_notes(stderr: str, notes: list[str]) -> str:
    separator = "\n" if notes and stderr and not stderr.endswith("\n") else ""
    return stderr + separator + "".join(f"[sandbox] {note}\n" for note in notes)
