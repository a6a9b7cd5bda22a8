"""Runs commands, one at a time, for requests that come as lines of JSON on stdin.

In an isolating backend this is process 1, which no signal from inside the sandbox can reach.
It ends, and takes every process with it, when stdin closes.
"""

from __future__ import annotations

import contextlib
import json
import os
import resource
import selectors
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import home
from .clock import AwakeClock
from .limits import Breach, Limits, Output
from .processes import HAS_PROC, MARK, Family

if TYPE_CHECKING:
    from .watcher import Watcher

POLL_SECONDS = 0.1
CHUNK_BYTES = 1 << 16
PIPE_BYTES = 1 << 20
"""The most that a pipe can hold."""
ENGINE_PREFIXES = ("APPTAINER", "SINGULARITY")
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36


class Command:
    """The command in progress."""

    def __init__(self, number: int, request: dict[str, Any], began: float) -> None:
        self.number = number
        self.request = request
        self.began = began
        self.deadline = self.began + request["timeout"]
        self.stdout, self.stderr = Output(), Output()
        self.ended_by: str | None = None


class Server:
    def __init__(self, config: dict[str, Any], env: dict[str, str]) -> None:
        self.config = config
        self.env = env
        self.venv_marker = env["VIRTUAL_ENV"] + "/pyvenv.cfg"
        self.clock = AwakeClock()
        self.family = Family()
        self.limits = Limits(config["memory_bytes"], config["pids"], config["has_cgroup"])
        self.selector = selectors.DefaultSelector()
        self.tags: list[int] = []
        self.scripts: dict[int, str] = {}
        self.pipes: dict[int, Output] = {}
        self.notes: list[str] = []
        self.command: Command | None = None
        self.next_check = 0.0
        self.watcher: Watcher | None = None

    def serve(self) -> None:
        wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for descriptor in (0, wakeup):
            self.selector.register(descriptor, selectors.EVENT_READ)
        while True:
            busy = self.command or self.scripts
            for key, _ in self.selector.select(POLL_SECONDS if busy else None):
                if key.fd == wakeup:
                    os.read(wakeup, CHUNK_BYTES)
                elif key.fd != 0:
                    self._read(key.fd, CHUNK_BYTES)
                elif not self._take_requests():
                    return
            self._supervise()

    def _take_requests(self) -> bool:
        requests = receive()
        for request in requests:
            if "interrupt" in request:
                self.family.end(None)
            elif "watch" in request:
                send(id=request["id"], seen=self._file_events(request))
            else:
                self._begin(request)
        return bool(requests)

    def _file_events(self, request: dict[str, Any]) -> str | None:
        """The first request starts the watcher, which has then seen nothing of what came before."""
        from .files import Files
        from .watcher import Watcher

        if self.watcher is None:
            roots = {name: Path(path) for name, path in request["watch"].items()}
            with contextlib.suppress(OSError):
                self.watcher = Watcher(Files(roots, request["noise"]), request["fixed"])
            return None
        return self.watcher.take().packed()

    def _begin(self, request: dict[str, Any]) -> None:
        self.tags.append(request["tag"])
        command = self.command = Command(len(self.tags), request, self.clock.now())
        if not self.scripts:
            self.next_check = command.began + POLL_SECONDS
        try:
            self.family.add(command.number, self._spawn(command))
        except OSError as error:
            self.notes.append(f"The command could not start: {error}.")
            self._finish(command, 126)

    def _spawn(self, command: Command) -> int:
        env = {**self.env, MARK: str(command.number)}
        program = self.config["shell"]
        if command.request["language"] == "python":
            program = self.config["python"]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [os.curdir, env.get("PYTHONPATH")]))
        script = self._write_script(command)
        if not os.access(self.venv_marker, os.F_OK):  # an earlier command emptied the home
            with contextlib.suppress(OSError):
                home.make_environment(Path(env["VIRTUAL_ENV"]), self.config["packages"])
        try:
            os.chdir(self.config["workspace"])
        except OSError as error:
            os.chdir("/")
            self.notes.append(f"The workspace cannot be entered, so this ran in /: {error}.")
        writers = []
        try:
            for output in (command.stdout, command.stderr):
                reader, writer = os.pipe()
                writers.append(writer)
                os.set_blocking(reader, False)
                self.pipes[reader] = output
                self.selector.register(reader, selectors.EVENT_READ)
            return spawn([program, script], env, writers[0], writers[1])
        finally:
            for writer in writers:
                os.close(writer)

    def _write_script(self, command: Command) -> str:
        """Try each folder in turn: a command that frees a full one must still be able to run."""
        suffix = "py" if command.request["language"] == "python" else "sh"
        failure = OSError()
        code = command.request["code"].encode("utf-8", "replace")
        for folder in self.config["script_folders"]:
            script = self.scripts[command.number] = f"{folder}/command_{command.number}.{suffix}"
            try:
                try:
                    write(script, code, os.O_CREAT | os.O_EXCL)
                except (FileExistsError, FileNotFoundError):
                    Path(folder).mkdir(exist_ok=True)
                    remove(script)
                    write(script, code, os.O_CREAT | os.O_EXCL)
                return script
            except OSError as error:
                failure = error
        raise failure

    def _read(self, reader: int, size: int) -> None:
        """A pipe is read until its last writer ends, so a background process never blocks."""
        try:
            chunk = os.read(reader, size)
        except BlockingIOError:
            return
        if chunk:
            self.pipes[reader].add(chunk)
        else:
            self.selector.unregister(reader)
            os.close(reader)
            del self.pipes[reader]

    def _supervise(self) -> None:
        any_alive = self.family.reap()
        command, now = self.command, self.clock.now()
        finished = command is not None and self.family.exit_code is not None
        if any_alive and (finished or now >= self.next_check):
            self._note(self.limits.enforce(self.family))
            # A survey of many processes is slow: spend at most a fifth of the time on it.
            self.next_check = now + max(POLL_SECONDS, 5 * (self.clock.now() - now))
        if command is None:
            return
        if self.family.exit_code is None and now >= command.deadline:
            self.family.end(command.number)
            limit = f"passed its time limit of {command.request['timeout']:g} s"
            self._note(Breach(command.number, "timeout", limit))
        if self.family.exit_code is not None or command.ended_by:
            self._finish(command, 137 if command.ended_by else self.family.exit_code or 0)

    def _note(self, breach: Breach | None) -> None:
        if breach is None:
            return
        if self.command and breach.command == self.command.number:
            self.command.ended_by = breach.limit
            self.notes.append(f"The command {breach.message}, so its processes were killed.")
        else:
            self.notes.append(f"A background job {breach.message}, so its processes were killed.")

    def _finish(self, command: Command, exit_code: int) -> None:
        for reader, output in list(self.pipes.items()):
            if output in (command.stdout, command.stderr):
                self._read(reader, PIPE_BYTES)
        if self.limits.kernel_killed():
            self.notes.append(f"A process {self.limits.memory_message}, so it was killed.")
            if exit_code and not command.ended_by:
                command.ended_by = "memory"
        elif exit_code - 128 in (signal.SIGKILL, signal.SIGTERM) and not command.ended_by:
            self.notes.append(f"The command was killed by signal {exit_code - 128}.")
        alive = self.family.survey()
        for number in self.scripts.keys() - alive.keys():
            remove(self.scripts.pop(number))
        send(
            id=command.request["id"],
            exit_code=exit_code,
            stdout=command.stdout.text(),
            stderr=command.stderr.text(),
            notes=list(dict.fromkeys(self.notes)),
            seconds=self.clock.now() - command.began,
            ended_by=command.ended_by,
            background=sorted({self.tags[number - 1] for number in alive}),
            busy=sorted({self.tags[number - 1] for number in self.family.busy(alive)}),
        )
        self.command, self.notes = None, []


def spawn(arguments: list[str], env: dict[str, str], stdout: int, stderr: int) -> int:
    pid = os.posix_spawn(
        arguments[0],
        arguments,
        env,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        ],
        setsid=True,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    with contextlib.suppress(OSError):  # short of memory, the kernel then spares the server
        write(f"/proc/{pid}/oom_score_adj", b"1000")
    return pid


def write(path: str, data: bytes, flags: int = 0) -> None:
    """Without pathlib and buffers, which would be a good part of a short command's cost."""
    file = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)


def remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)  # noqa: PTH108


def receive() -> list[dict[str, Any]]:
    """One or more whole requests, or none if the channel has closed."""
    data = bytearray()
    while not data.endswith(b"\n"):
        chunk = os.read(0, CHUNK_BYTES)
        if not chunk:
            return []
        data += chunk
    return [json.loads(line) for line in data.splitlines()]


def send(**reply: object) -> None:
    sys.stdout.buffer.write(b"\n" + json.dumps(reply).encode() + b"\n")
    sys.stdout.buffer.flush()


def protect(config: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 receives only what it handles
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if config["limit_forks"]:
        with contextlib.suppress(ValueError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_NPROC, (config["pids"], config["pids"]))
    if HAS_PROC:
        with contextlib.suppress(ImportError):
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # closes our memory and our channel to commands


def prepare(config: dict[str, Any]) -> dict[str, str]:
    """Fill the home, open the bridges, and return the environment of commands."""
    # The image's own variables are kept. No engine is given the host's.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(ENGINE_PREFIXES)
    }
    env.update(config["env"])
    folder = Path(env["VIRTUAL_ENV"])
    search_path = os.environ.get("PATH", os.defpath)
    env["PATH"] = os.pathsep.join([str(folder / "bin"), search_path])
    shells = (Path(place, "bash") for place in search_path.split(os.pathsep))
    config["shell"] = next((str(shell) for shell in shells if shell.exists()), None)
    config["python"] = str(folder / "bin" / "python")
    if config["shell"] is None:
        sys.exit("the image has no bash")
    env.setdefault("SHELL", config["shell"])  # or each bash would look the user up to find it
    try:
        home.make_environment(folder, config["packages"])
        for path, target in config["links"].items():
            home.link(Path(path), target)
    except OSError:
        if not config["restarted"]:  # by then the home is in whatever state the agent left it
            raise
    for path, variables in config["bridges"].items():
        from .bridge import open_bridge

        env.update(dict.fromkeys(variables, open_bridge(path)))
    return env


def main() -> None:
    config, *_ = receive() or sys.exit()
    protect(config)
    server = Server(config, prepare(config))
    send(id=config["id"])
    try:
        server.serve()
    finally:
        server.family.end(None)
