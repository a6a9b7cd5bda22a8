"""A program as the agent. It runs in the sandbox, and calls its model through a relay."""

from __future__ import annotations

import dataclasses
import shlex
import shutil
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import ClassVar

from harness.agents.base import Agent
from harness.agents.relay.server import RelayServer
from harness.agents.relay.turns import Manner, Relay
from harness.base.errors import UserError
from harness.base.secrets import Redactor
from harness.base.settings import AgentSettings
from harness.episode.driving import Run
from harness.episode.tools import Machinery
from sandboxes import layout, owner
from sandboxes.base import Mount, SandboxError, SandboxSpec

RELAY = "MEDSTAGE_RELAY"
PLACEHOLDER_KEY = "the-relay-holds-the-key"
_PREAMBLE = f"""\
export OPENAI_BASE_URL="${RELAY}/v1" OPENAI_API_BASE="${RELAY}/v1"
export ANTHROPIC_BASE_URL="${RELAY}" ANTHROPIC_API_BASE="${RELAY}"
export OPENAI_API_KEY={PLACEHOLDER_KEY} ANTHROPIC_API_KEY={PLACEHOLDER_KEY}
export GOOGLE_GEMINI_BASE_URL="${RELAY}" GEMINI_API_KEY={PLACEHOLDER_KEY}
export BRIEF_FILE="$HOME/brief.md"
"""
_TAKEN = (layout.WORKSPACE, layout.DATA, layout.MODELS, layout.MODEL_CACHE, "/medstage")
# The agent's clock stops while a provider is waited for, so the sandbox's cannot end the program.
_NEVER_SECONDS = 14 * 24 * 3600.0
_POLL_SECONDS = 0.1


class InSandbox(Agent):
    """A program, with the user's mounts and variables and a relay."""

    _submit_tool = False
    _manner: ClassVar[Manner] = Manner()

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if settings.system_prompt is not None:
            raise UserError("A program has its own system prompt. Use `extra_brief` instead.")
        self._mounts = tuple(map(_mount, settings.mounts))
        redactor = Redactor(filter(None, [settings.api_key_env]))
        for name, value in settings.env.items():
            if not (name.isascii() and name.isidentifier()) or "\0" in value:
                raise UserError(f"{name!r} cannot be set as a variable. Correct it under `env`.")
        for what, text in {"The command": settings.command or "", **settings.env}.items():
            if redactor.text(text) != text:
                raise UserError(f"{what} holds one of your keys. Leave it out: the relay has it.")

    @abstractmethod
    def _script(self, machinery: Machinery, brief: str) -> str:
        """Bash that starts the program."""

    def _check_task(self, folder: Path) -> None:
        self._refuse_overlap(folder, "the task's folder, with its references")

    @contextmanager
    def _equip(self, spec: SandboxSpec) -> Iterator[SandboxSpec]:
        self._refuse_overlap(spec.places.workspace.parent, "the run's folder, with its trace")
        folder = self._folder = owner.make_folder()
        try:
            with RelayServer(folder / "relay.sock") as self._server:
                yield dataclasses.replace(
                    spec,
                    mounts=(*spec.mounts, *self._mounts),
                    env={**spec.env, **self.settings.env},
                    services={**spec.services, RELAY: folder / "relay.sock"},
                )
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def solve(self, run: Run) -> None:
        machinery = run._machinery
        self._check_task(Path(machinery.record.task.folder))
        relay = self._server.relay = Relay(machinery, self._manner)
        script = self._script(machinery, run._episode.brief)
        with _held_to_limits(machinery, relay):
            done = machinery.tools.sandbox.execute("bash", script, _NEVER_SECONDS)
        relay.finish(self.settings.command or self.settings.design, done)

    def _refuse_overlap(self, folder: Path, what: str) -> None:
        folder = folder.resolve()
        for mount in self._mounts:
            if folder.is_relative_to(mount.source) or mount.source.is_relative_to(folder):
                raise UserError(f"The mount {mount.source} would show {what}. Mount less.")


class Command(InSandbox):
    def __init__(self, settings: AgentSettings) -> None:
        if not (settings.command or "").strip():
            raise UserError("The agent `command` needs a program. Give --command.")
        if settings.options:
            raise UserError("A program takes no `options`. Put them in its command.")
        super().__init__(settings)

    def _script(self, machinery: Machinery, brief: str) -> str:
        return f'{_PREAMBLE}printf %s {shlex.quote(brief)} > "$BRIEF_FILE"\n{self.settings.command}'


def _mount(text: str) -> Mount:
    host, _, inside = text.partition(":")
    source = Path(host).expanduser().absolute()
    target = PurePosixPath(inside.removesuffix(":ro") if inside not in ("", "ro") else source)
    if not host or not source.exists():
        raise UserError(f"The mount {text!r} does not exist. Write HOST_PATH[:SANDBOX_PATH].")
    hides = any(target.is_relative_to(taken) for taken in _TAKEN) or any(
        PurePosixPath(own).is_relative_to(target) for own in (layout.TMP, layout.HOME)
    )
    if not target.is_absolute() or ".." in target.parts or ":" in str(target) or hides:
        raise UserError(
            f"The mount {text!r} cannot go to {target}. Give a free absolute path, such as "
            f"{host}:/opt/agent. Mounts are always read-only."
        )
    return Mount(source.resolve(), str(target))


@contextmanager
def _held_to_limits(machinery: Machinery, relay: Relay) -> Iterator[None]:
    """Kill the program once the run is over, whether its time is up or the relay said so."""
    meter, ended = machinery.meter, threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            relay.check_time()
            if meter.stopped is not None:
                with suppress(SandboxError):
                    machinery.tools.sandbox.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
