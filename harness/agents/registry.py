"""Find an agent: one of ours, a class in a user's file, or another package's entry point."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
from importlib import import_module, metadata
from pathlib import Path

from harness.agents.base import Agent
from harness.agents.methods.base import Method
from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.base.settings import AgentSettings
from tracks.catalog.registry import get_track
from tracks.kit.questions.track import QuestionTrack

ENTRY_POINTS = "medstage.agents"
PROGRAMS = {
    "claude-code": "programs.known:ClaudeCode",
    "codex": "programs.known:Codex",
    "gemini-cli": "programs.known:GeminiCli",
    "mini-swe-agent": "programs.known:MiniSweAgent",
}
METHODS = {
    "zero-shot": "methods.solo:ZeroShot",
    "few-shot": "methods.solo:FewShot",
    "cot": "methods.solo:Cot",
    "self-consistency": "methods.solo:SelfConsistency",
    "self-refine": "methods.solo:SelfRefine",
    "multi-persona": "methods.panels:MultiPersona",
    "medprompt": "methods.solo:Medprompt",
    "medagents": "methods.panels:MedAgents",
    "mdagents": "methods.panels:MdAgents",
    "spo": "methods.searching:Spo",
    "aflow": "methods.searching:Aflow",
}
_CONTROLS = {"baseline": "Baseline", "careless": "Careless", "noop": "Noop"}
_BUILT_IN = {
    "react": "designs:React",
    "plan-execute": "plan_execute:PlanExecute",
    "reflect": "reflect:Reflect",
    "team": "team:Team",
    **PROGRAMS,
    "command": "command:Command",
    **METHODS,
    **{name: f"controls:{control}" for name, control in _CONTROLS.items()},
}
_NOT_INSTALLABLE = {
    "openhands": "OpenHands cannot be installed by name: it runs only on Python 3.12, and the "
    "sandbox images have 3.11. Put it into an image of your own, and give --image and --command."
}
_registered: dict[str, type[Agent]] = {}


def register(agent: type[Agent]) -> str:
    """Make a class known in this process, and return the name that selects it."""
    name = f"{_checked(agent, repr(agent)).__module__}.{agent.__qualname__}"
    _registered[name] = agent
    return name


def agent_for(settings: AgentSettings, track: str) -> Agent:
    """The agent as it plays this track. Where there are no tools, the default is `zero-shot`."""
    played = get_track(track)
    name = settings.design.strip().lower()
    if not played.tools and name in _CONTROLS:
        return _built_in(f"methods.controls:{_CONTROLS[name]}", settings)
    if not played.tools and name == "react" and settings.agent is None:
        settings = settings.model_copy(update={"agent": "zero-shot"})
    agent = make_agent(settings)
    if not played.tools and not isinstance(agent, Method):
        raise UserError(
            f"The {track} track has no sandbox for {settings.design} to work in. Choose one of: "
            f"{', '.join(METHODS)}."
        )
    if isinstance(agent, Method) and not isinstance(played, QuestionTrack):
        raise UserError(f"{settings.design} answers questions. Give it a qa or a vqa task.")
    return agent


def _built_in(place: str, settings: AgentSettings) -> Agent:
    module, _, attribute = place.partition(":")
    agent: Agent = getattr(import_module(f"harness.agents.{module}"), attribute)(settings)
    return agent


def make_agent(settings: AgentSettings) -> Agent:
    name = settings.design.strip()
    for_programs = settings.command or settings.mounts or settings.env
    if for_programs and name.lower() not in ("command", *PROGRAMS):
        raise UserError(f"`command`, `mounts` and `env` are for a program, and not for {name}.")
    if name.lower() in _BUILT_IN:
        return _built_in(_BUILT_IN[name.lower()], settings)
    try:
        find = _from_file if agent_file(name) else _plugged_in
        return _checked(_registered.get(name) or find(name), name)(settings)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"The agent {name} failed to load: {_located(error)}. Fix it.") from None


def agent_file(name: str) -> Path | None:
    """The file of `FILE.py:CLASS`; None for any other kind of name."""
    file = name if name.endswith(".py") else name.rpartition(":")[0]
    return Path(file).expanduser() if file.endswith(".py") else None


def program_versions(name: str) -> dict[str, str]:
    """The pinned version, if `name` is that of a program."""
    name = name.strip().lower()
    return make_agent(AgentSettings(agent=name))._versions if name in PROGRAMS else {}


def is_foreign(agent: Agent) -> bool:
    """Whether it is a user's code, which runs outside the sandbox."""
    return not type(agent).__module__.startswith("harness.agents.")


def _from_file(name: str) -> object:
    file = agent_file(name)
    if file is None or not file.is_file():
        raise UserError(f"The agent's file {file} does not exist. Check the path.")
    if name.endswith(".py"):
        raise UserError(f"Name the class too: --agent {name}:CLASS.")
    file = file.resolve()
    module_name = f"medstage_agent_{short_hash(str(file))}"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Last, so that the file can import its neighbours, and none of them hides a library.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # From the source: cached bytecode can outlive an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    attribute = name.rpartition(":")[2]
    if not hasattr(module, attribute):
        raise UserError(f"{file} has no class {attribute!r}. Check the name.")
    return getattr(module, attribute)


def _plugged_in(name: str) -> object:
    points = {point.name.lower(): point for point in metadata.entry_points(group=ENTRY_POINTS)}
    if name.lower() in _NOT_INSTALLABLE.keys() - points.keys():
        raise UserError(_NOT_INSTALLABLE[name.lower()])
    if name.lower() not in points:
        known = ", ".join(dict.fromkeys([*_BUILT_IN, *sorted(points)]))
        raise UserError(f"Unknown agent {name!r}. Choose one of: {known}; or FILE.py:CLASS.")
    return points[name.lower()].load()


def _checked(found: object, name: str) -> type[Agent]:
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UserError(f"{name} is not an agent. Make it a subclass of medstage.Agent.")
    if inspect.isabstract(found) and issubclass(found, Method):
        raise UserError(f"{name} needs a method `answer(self, asking)`.")
    if inspect.isabstract(found) or inspect.iscoroutinefunction(found.solve):
        raise UserError(f"{name} needs a plain method `solve(self, run)`.")
    return found


def _located(error: BaseException) -> str:
    """One line that leads to the fault, in place of a traceback."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
