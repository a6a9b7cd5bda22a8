"""`medstage mcp` and `medstage play`, which take the options of `run` that describe no agent."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from harness.cli.run import settings_from, with_run_options

if TYPE_CHECKING:
    from harness.base.settings import RunSettings

_OF_AN_AGENT = {"agent", "api_base", "setting", "command", "mount", "env", "max_cost", "forecast"}


def _settings(options: dict[str, Any], design: str) -> "RunSettings":
    return settings_from({**options, "agent": design})


@with_run_options(*_OF_AN_AGENT)
def play(
    verb: Annotated[
        str | None,
        Argument(help="For one step: start, brief, bash, python, view, submit, stop or result."),
    ] = None,
    game: Annotated[str | None, Argument(help="Any name for the run that is played.")] = None,
    text: Annotated[
        str | None, Argument(help="The path to view, or the code. [default: standard input]")
    ] = None,
    **options: Any,
) -> None:
    """Do a task by hand, and be scored like any agent.

    Without a verb it gives a prompt. With one it takes a single step: `play start GAME --task T`,
    then `play bash GAME 'ls'`, and so on. --name and --model only label the run.
    """
    from harness.base.errors import UserError
    from harness.cli import playing

    if verb is None:
        playing.at_a_prompt(_settings(options, "play"), options["runs"], options["json"])
    elif verb not in playing.VERBS or game is None:
        raise UserError(f"Give one of {', '.join(playing.VERBS)}, and then the game's name.")
    elif verb == "start":
        playing.start(game, _settings(options, "play"), options["runs"])
    elif verb == "result":
        playing.result(game, options["json"])
    else:
        playing.move(verb, game, text)


@with_run_options(*_OF_AN_AGENT, "json")
def mcp(**options: Any) -> None:
    """Serve one run to an MCP client, over standard input and output.

    The run begins at the client's first call. --name and --model only label it.
    """
    from harness.base.errors import UserError
    from tracks.catalog.finding import find_task
    from tracks.core.errors import load_extra

    settings = _settings(options, "mcp")
    if (spec := find_task(settings.task).spec).restricted:
        raise UserError(
            f"{spec.id} is restricted, and an MCP client's model cannot be held to its "
            "`endpoints`. Use `medstage run`."
        )
    load_extra("mcp", "mcp", "`medstage mcp`")
    from harness.cli.mcp_server import serve

    serve(settings, options["runs"])
