"""What the programs that medstage knows by name share."""

from __future__ import annotations

import dataclasses
import shlex
import shutil
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import ValidationError

from harness.agents.command import InSandbox
from harness.agents.programs.install import NpmPackage, PipPackage, Site
from harness.agents.relay import inside
from harness.agents.relay.turns import Manner
from harness.base.errors import UserError
from harness.base.settings import MAIN_ROLE, AgentSettings
from harness.episode.tools import Machinery
from harness.models.profile import find_profile
from harness.records.paths import PROGRAM_STATE
from sandboxes.base import Image, Mount, Progress, Sandbox, SandboxSpec
from tracks.core.errors import explain
from tracks.core.task import Frozen

PROGRAM, NODE, STATE = '"$MEDSTAGE_PROGRAM"', '"$MEDSTAGE_NODE"', '"$MEDSTAGE_STATE"'
PYTHON = '"$MEDSTAGE_PYTHON" -I -S'
"""The sandbox's own Python, beyond the reach of what an agent installs."""
HELPER = f'{PYTHON} "$MEDSTAGE_HELPER"'
PATIENCE_SECONDS = 14 * 24 * 3600
"""For a program's own timeouts on the relay, which applies the run's."""
_PREAMBLE = f"""\
export MEDSTAGE_STATE="$HOME{PROGRAM_STATE.removeprefix("home")}"
export MEDSTAGE_PYTHON="$(readlink -f "$(command -v python)")"
mkdir -p {STATE}
"""
# The helper comes back if the agent kills every Python.
_WATCH = f"while :; do {HELPER} watch $$; sleep 0.1; done > /dev/null 2>&1 &"


class Options(Frozen):
    args: tuple[str, ...] = ()
    """Further arguments of the program."""
    program_model: str | None = None
    """The model that the program is told it has, which selects its prompt and its tools."""


@dataclass(frozen=True)
class Terms:
    """What a program must be told of its run."""

    model: str
    context_window: int | None
    """None where the program's own figure for this model is to stand."""
    command_seconds: int


@dataclass(frozen=True)
class Launch:
    command: str
    """Bash. It gets the brief on its standard input."""
    env: Mapping[str, object]
    """A value may name another variable."""
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """By path under the state folder."""


class Program(InSandbox):
    package: ClassVar[NpmPackage | PipPackage]
    node: ClassVar[PipPackage | None] = None
    family: ClassVar[str] = ""
    """In the names of the models whose context window it knows."""
    smallest_window: ClassVar[int] = 0
    _manner = Manner(named=True)
    _needs_model = True

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        name = self.package.name
        if settings.command:
            raise UserError(f"{name} has its own command. Add arguments under `options.args`.")
        if settings.tool_calls is False:
            raise UserError(f"{name} needs a model that calls tools. Leave out `tool_calls`.")
        try:
            self._options = Options.model_validate(settings.options)
        except ValidationError as error:
            raise UserError(f"Options of {name}: {explain(error)}.") from None
        self._installed: dict[str, Path] = {}

    @abstractmethod
    def _launch(self, terms: Terms, brief: str) -> Launch: ...

    @property
    def _versions(self) -> dict[str, str]:
        return {self.package.name: self.package.version}

    def _install(self, backend: type[Sandbox], image: Image, progress: Progress) -> list[Path]:
        if sys.platform != "linux" and not backend.isolated:
            raise UserError(f"{self.package.name} needs a Linux sandbox. Use --sandbox docker.")
        self._check_window()
        packages = {"MEDSTAGE_PROGRAM": self.package, "MEDSTAGE_NODE": self.node}
        site = Site(backend, image, progress)
        self._installed = {name: one.install(site) for name, one in packages.items() if one}
        return list(self._installed.values())

    @contextmanager
    def _equip(self, spec: SandboxSpec) -> Iterator[SandboxSpec]:
        with super()._equip(spec) as equipped:
            helper = Path(shutil.copy(inside.__file__, self._folder))
            shown = {**self._installed, "MEDSTAGE_HELPER": helper}
            places = {name: f"/medstage/agent/{path.name}" for name, path in shown.items()}
            mounts = [Mount(path, places[name]) for name, path in shown.items()]
            yield dataclasses.replace(
                equipped, mounts=(*equipped.mounts, *mounts), env={**equipped.env, **places}
            )

    def _script(self, machinery: Machinery, brief: str) -> str:
        launch = self._launch(self._terms(machinery), brief)
        ours = {name: value for name, value in launch.env.items() if name not in self.settings.env}
        lines = [f'export {name}="{value}"' for name, value in ours.items() if value is not None]
        for name, text in {"brief.md": brief, **launch.files}.items():
            path = f"{STATE}/{name}"
            lines.append(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} > {path}')
        command = f"{launch.command} {shlex.join(self._options.args)} < {STATE}/brief.md"
        return _PREAMBLE + "\n".join([*lines, _WATCH, command])

    def _check_window(self) -> None:
        model = self.settings.for_role(MAIN_ROLE)
        window = find_profile(model).context_window if model.model else None
        if window is not None and window < self.smallest_window:
            raise UserError(
                f"{self.package.name} needs a context of {self.smallest_window:,} tokens, and "
                f"{model.model} has {window:,}. Raise `context_window`, or use another agent."
            )

    def _terms(self, machinery: Machinery) -> Terms:
        model, limits = machinery.record.agent.models[MAIN_ROLE], machinery.record.limits
        name = self._options.program_model or model["model"].rpartition("/")[2]
        known = self.family in model["model"] and self.settings.context_window is None
        seconds = min(limits.command_timeout or limits.max_time, PATIENCE_SECONDS)
        return Terms(name, None if known else model["context_window"], max(round(seconds), 1))
