"""`medstage run`."""

import errno
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from harness.cli.common import (
    GRADING,
    Json,
    JudgeAddress,
    JudgeSettings,
    TrustCode,
    key_values,
    out,
    print_json,
    say,
)

if TYPE_CHECKING:
    from harness.base.settings import RunSettings
    from harness.records.result import Result

_RESUMES = "The same command resumes. "

Command = Callable[..., None]


def _under(title: str) -> Callable[..., Any]:
    return lambda value, text, *flags: Option(
        *flags, metavar=value, help=text, rich_help_panel=title
    )


_task, _agent, _limit = map(_under, ("The task", "The agent", "Limits"))
_sandbox, _study, _files = map(_under, ("The sandbox", "Diagnosis", "Files"))
_AGENTS = (
    "A design, a control, FILE.py:CLASS, or a program: claude-code, codex, gemini-cli, "
    "mini-swe-agent. [default: react; baseline without --model]"
)
_SETTINGS = "Any setting of an agent, such as temperature=0 or system_prompt=TEXT."
_SANDBOXES = "auto, docker, bubblewrap, apptainer or local."
Text = str | None
Texts = list[str] | None
Folder = Path | None


def run(
    track: Annotated[Text, _task("TRACK", "Run this track's demo task.")] = None,
    task: Annotated[Text, _task("ID_OR_DIR", "Run this task.")] = None,
    tier: Annotated[str, _task("lite|standard", "Lite's brief names a model.")] = "lite",
    model: Annotated[Text, _agent("MODEL", "As litellm names it: openai/NAME.")] = None,
    api_base: Annotated[Text, _agent("URL", "The model's address.")] = None,
    agent: Annotated[Text, _agent("AGENT", _AGENTS)] = None,
    name: Annotated[Text, _agent("NAME", "What reports call this agent.")] = None,
    setting: Annotated[Texts, _agent("KEY=VALUE", _SETTINGS, "--set")] = None,
    skills: Annotated[Folder, _agent("DIR", "A folder of skills: NAME/SKILL.md.")] = None,
    command: Annotated[Text, _agent("COMMAND", "Run this in the sandbox as the agent.")] = None,
    mount: Annotated[Texts, _agent("HOST[:SANDBOX]", "Show a path to a program.")] = None,
    env: Annotated[Texts, _agent("NAME=VALUE", "Set a variable for a program.")] = None,
    max_turns: Annotated[int | None, _limit("N", "[default: the task's, else 150]")] = None,
    max_time: Annotated[float | None, _limit("SECONDS", "[default: the task's, else 3600]")] = None,
    max_cost: Annotated[float | None, _limit("USD", "Start no turn past this.")] = None,
    command_timeout: Annotated[float | None, _limit("SECONDS", "[default: the time left]")] = None,
    memory: Annotated[Text, _limit("SIZE", "[default: the task's, else 16g]")] = None,
    cpus: Annotated[float | None, _limit("N", "CPUs for the sandbox. [default: all]")] = None,
    max_workspace: Annotated[str, _limit("SIZE", "Cap on the agent's files.")] = "50g",
    sandbox: Annotated[str, _sandbox("BACKEND", _SANDBOXES)] = "auto",
    image: Annotated[Text, _sandbox("NAME_OR_PATH", "slim, full or your own.")] = None,
    network: Annotated[Text, _sandbox("none|allowlist|open", "[default: the task's]")] = None,
    allow_host: Annotated[Texts, _sandbox("HOST", "Add a host to the allowlist.")] = None,
    model_cache: Annotated[Folder, _sandbox("DIR", "Mount these downloaded models.")] = None,
    probe: Annotated[Text, _study("NAME", "Plant this fault in the task.")] = None,
    start_at: Annotated[Text, _study("STAGE", "Let baseline do the earlier stages.")] = None,
    forecast: Annotated[bool, _study(None, "Ask what score it expects.", "--forecast")] = False,
    seed: Annotated[int, _study("N", "Seeds the probe, and the model if it takes one.")] = 0,
    judge: Annotated[Text, _under(GRADING)("MODEL", "Add an LLM's grading of S1-S3.")] = None,
    judge_api_base: JudgeAddress = None,
    judge_setting: JudgeSettings = None,
    runs: Annotated[Path, _files("DIR", "Where the run folder is made.")] = Path("runs"),
    scratch: Annotated[Folder, _files("DIR", "A local folder for the data's copy.")] = None,
    prune: Annotated[Text, _files("SIZE", "Once scored, delete larger working files.")] = None,
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Run one agent on one task, and print its scorecard."""
    finished(run_once(settings_from(dict(locals())), track, runs, json), json)


def with_run_options(*without: str) -> Callable[[Command], Command]:
    """The options of `run` take the place of a command's `**options`."""

    def extend(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = inspect.signature(run).parameters.values()
        kept = [one for one in shared if one.name not in without]
        command.__signature__ = inspect.Signature([*own, *kept])  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in (*own, *kept)}
        return command

    return extend


def run_once(
    settings: "RunSettings", track: str | None, runs: Path, json: bool, *mark: str
) -> "Result":
    """`mark` goes into the folder's name."""
    with _stdout_to_stderr() if json else nullcontext():
        return _carry_out(settings, track, runs, mark)


def finished(result: "Result", json: bool) -> None:
    from harness.base.errors import InfraError
    from harness.cli.scorecard import scorecard

    if json:
        print_json(result.model_dump(mode="json"))
    elif result.scores is not None:
        out().print(scorecard(result), crop=False)
    if result.scores is None:
        reason = result.reason.rstrip(".")
        raise InfraError(
            f"{reason}. {_RESUMES * result.direct}The run is not scored; see {result.run_dir}"
        )


def settings_from(options: dict[str, Any]) -> "RunSettings":
    """`options` are those of `run`, or some of them."""
    from harness.base.errors import UserError
    from harness.base.settings import AgentSettings, RunSettings, parse_judge, parse_settings
    from tracks.catalog.definitions import demo_id

    given = options.get
    if given("track") is None and given("task") is None:
        raise UserError("Give --track or --task, such as `--track segmentation`.")
    # An option with the name of a setting is that setting.
    own = {name: given(name) for name in AgentSettings.model_fields}
    own |= {"mounts": given("mount"), "env": _variables(given("env"))}
    judging = key_values(given("judge_setting"), "--judge-set")
    chosen = {name: given(name) for name in RunSettings.model_fields} | {
        "task": given("task") or demo_id(given("track") or ""),
        "agent": key_values(given("setting"), "--set") | _given(own),
        "allow_hosts": given("allow_host"),
        "judge": parse_judge(given("judge"), given("judge_api_base"), judging),
    }
    return parse_settings(_given(chosen))


def _carry_out(
    settings: "RunSettings", track: str | None, runs: Path, mark: tuple[str, ...]
) -> "Result":
    from harness.base.errors import UserError
    from harness.cli.live import building, watching
    from harness.machine.staging import scratch_dir
    from harness.records.record import retired
    from harness.runs.direct import folder_for
    from harness.runs.preflight import get_ready, on_free_gpus
    from harness.runs.runner import carry_out

    with building() as progress:
        ready = get_ready(settings, progress)
    record = ready.record
    if track is not None and record.task.track != track.strip().lower():
        raise UserError(f"{record.task.id} is a {record.task.track} task. Leave out --track.")
    folder = folder_for(ready, runs, *mark)
    if resumed := folder.exists():
        say(f"Resuming {folder}. No reply that it has is asked for again.")
    with _writing("--scratch"):
        scratch_dir(settings.scratch)
    with _writing("--runs"):
        folder.mkdir(parents=True, exist_ok=resumed)
    for warning in (*record.warnings, *retired(record.agent.models)):
        say(f"Warning: {warning}", "yellow")
    try:
        with on_free_gpus(ready, say) as ready, watching(record) as listener:
            return carry_out(ready, folder, listener)
    except KeyboardInterrupt:
        if any(folder.iterdir()):
            say(f"Interrupted. {_RESUMES * record.direct}{_what_is_left(folder)}", "yellow")
        else:
            folder.rmdir()
        raise
    except Exception as error:
        if any(folder.iterdir()):
            error.add_note(_what_is_left(folder))
        else:
            folder.rmdir()
        raise


def _what_is_left(folder: Path) -> str:
    from harness.records.record import RESULT_FILE
    from harness.stages.derive import ending_of, events_of

    if (folder / RESULT_FILE).exists() or ending_of(events_of(folder)).status == "infra_error":
        return f"See {folder}"
    return f"The run is kept. To score it: medstage rescore {shlex.quote(str(folder))}"


@contextmanager
def _writing(flag: str) -> Iterator[None]:
    from harness.base.errors import UserError

    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another {flag}."
        ) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever a user's agent or a library prints must not spoil the JSON."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _variables(pairs: list[str] | None) -> dict[str, str] | None:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("each must be NAME=VALUE.", param_hint="--env")
    return dict(pair.split("=", 1) for pair in pairs) if pairs else None
