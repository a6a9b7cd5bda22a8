"""The interface that every sandbox backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import ClassVar, Literal, Self

Language = Literal["python", "bash"]
Network = Literal["none", "open", "allowlist"]
EndedBy = Literal["timeout", "memory", "pids", "sandbox_restart"]
Progress = Callable[[str], None]


class SandboxError(Exception):
    """The engine is absent or failed. Never the agent's fault; the message holds a remedy."""


class GpuError(SandboxError):
    """A leased device, or its driver, does not work."""


@dataclass(frozen=True)
class Mount:
    """A host file or folder, shown read-only at `target`."""

    source: Path
    target: str


@dataclass(frozen=True)
class Places:
    """The host folders of one run. All exist before the sandbox starts."""

    workspace: Path
    """Writable; the working directory of every command."""
    data: Path
    """Read-only, at `$DATA_DIR`."""
    models: Path
    """Read-only, at `$MODELS_DIR`."""
    tmp: Path
    """Writable, at `/tmp`. A bind and not a tmpfs, so that the observer sees it."""
    home: Path
    """Writable, at `$HOME`: what `pip install` and model hubs write."""
    model_cache: Path | None = None
    """The user's downloaded models, read-only, at `$MODEL_CACHE`."""


@dataclass(frozen=True)
class Image:
    """What a backend starts from, once built or found."""

    reference: str
    """A name or a path that `SandboxSpec.image` accepts."""
    digest: str
    """Changes whenever the software in the sandbox does."""


@dataclass(frozen=True)
class SandboxSpec:
    """Everything that one sandbox is started with."""

    places: Places
    image: Image
    memory_bytes: int = 16 << 30
    pids: int = 1024
    cpus: float | None = None
    gpus: tuple[str, ...] = ()
    """The leased device ids. No other device is visible."""
    network: Network = "none"
    allowed_hosts: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to a fixed environment. Nothing is inherited from the host."""
    services: Mapping[str, Path] = field(default_factory=dict)
    """Variable name to a host unix socket that speaks HTTP. Inside, the variable holds a
    loopback URL, `http://127.0.0.1:PORT`, that leads to the socket in every network mode."""
    wheelhouse: Path | None = None
    """A folder of staged wheels, which `pip install` finds without a network."""
    mirrors: tuple[str, ...] = ()
    """The allowed hosts that may lie at a private address: the index of the host's own pip."""


@dataclass(frozen=True)
class HostRequest:
    """One connection that the sandbox asked the allowlist proxy for."""

    host: str
    port: int
    outcome: Literal["allowed", "refused", "unreachable"]
    bytes_received: int = 0


@dataclass(frozen=True)
class CommandResult:
    """How one command ended. Long output keeps its head and tail, and says what was dropped."""

    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    ended_by: EndedBy | None = None
    background: tuple[int, ...] = ()
    """Tags of the commands, this one included, that still have a live process."""
    hosts: tuple[HostRequest, ...] = ()
    """What was asked of the proxy since the previous command ended."""
    busy: tuple[int, ...] | None = None
    """Tags of earlier commands whose processes read or wrote since then; None if unknown."""


class Sandbox(ABC):
    """One isolated place in which an agent's commands run. Use it as a context manager."""

    name: ClassVar[str]
    isolated: ClassVar[bool] = True

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec

    @classmethod
    @abstractmethod
    def unavailable(cls) -> str | None:
        """Why this backend cannot run here, with the remedy, on one line; None if it can."""

    @classmethod
    @abstractmethod
    def unenforced(cls) -> Mapping[str, str]:
        """Each of memory, pids, cpus, gpus and network that it cannot enforce here, with why."""

    @classmethod
    @abstractmethod
    def ensure_image(cls, image: str | None, progress: Progress) -> Image:
        """Find or build `image`: a recipe (`slim`, the default, or `full`), a name or a path."""

    @classmethod
    def sweep(cls) -> list[str]:
        """Remove what this user's dead runs left behind, and name each thing removed."""
        return []

    @abstractmethod
    def start(self) -> None:
        """Start the sandbox, or raise SandboxError and leave nothing behind."""

    @abstractmethod
    def execute(self, language: Language, code: str, timeout: float, tag: int = 0) -> CommandResult:
        """Run `code` as a fresh process. At `timeout` seconds its whole process tree is killed."""

    def take_hosts(self) -> tuple[HostRequest, ...]:
        """What was asked of the proxy since the last command ended, or since this was called."""
        return ()

    def file_events(self, noise: str) -> Mapping[str, list[str]] | None:
        """The paths `read`, `written`, `read_back` and `removed` since the last call, as seen from
        inside. None if any may have been missed. Folders that match `noise` are not watched."""
        return None

    @abstractmethod
    def interrupt(self) -> None:
        """Kill the running command and all background jobs, and carry on. For another thread."""

    @abstractmethod
    def stop(self) -> None:
        """End every process and remove the sandbox. Safe to call twice, or from another thread."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.stop()
