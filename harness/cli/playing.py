"""A task done by hand: at a prompt, or one shell command at a time.

A player is shown what a model would be. Only the scorecard names a probe.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
import secrets
import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from harness.base.errors import InfraError, UserError
from harness.cli.common import out, print_json, printable, say
from harness.runs.remote import Gone, Remote, Shown, host

if TYPE_CHECKING:
    from harness.base.settings import RunSettings

VERBS = ("start", "brief", "bash", "python", "view", "submit", "stop", "result")
_HELP = """Each line is one bash command, and one turn. Ctrl-C kills the command and your jobs.
  :python, :bash   several lines of code, up to a line that holds only :end
  :view PATH       save a picture from the sandbox, to open in a viewer
  :submit          submit outputs/, which ends the run
  :stop            end the run without submitting, as Ctrl-D does
  :brief, :help    show the task, or this, again"""


def start(game: str, settings: RunSettings, runs: Path) -> None:
    from harness.base.stored import write_atomically

    note = _note(game)
    if note.exists() and _is_live(_find(game)):
        raise UserError(f"{game} is being played. Take another name, or `medstage play stop` it.")
    note.parent.mkdir(parents=True, exist_ok=True)
    remote = _open(settings, runs, tied=False)
    write_atomically(note, json.dumps([str(remote.folder), str(remote.run_dir)]))
    _show(remote, remote.brief(), sys.stdout)
    say(f"Go on with `medstage play VERB {game}`: bash, python, view, submit, stop or brief.")


def move(verb: str, game: str, text: str | None) -> None:
    remote = _find(game)
    if text is None and verb == "view":
        raise UserError(f"Name the picture: medstage play view {game} PATH")
    if text is None and verb in ("bash", "python"):
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    over = f"For its scorecard: medstage play result {game}"
    try:
        shown = _take(remote, verb, text or "")
    except Gone:
        raise UserError(f"The run is over. {over}") from None
    except KeyboardInterrupt:
        with contextlib.suppress(Gone):
            remote.interrupt()
        raise
    _show(remote, shown, sys.stdout)
    if shown.done:
        say(f"The run has ended. {over}")


def result(game: str, as_json: bool) -> None:
    remote = _find(game)
    if _is_live(remote):
        raise UserError(f"{game} is still being played. Submit or stop it first.")
    _print_result(remote.run_dir, as_json)


def at_a_prompt(settings: RunSettings, runs: Path, as_json: bool) -> None:
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and a history)

    screen = sys.stderr if as_json else sys.stdout
    remote = _open(settings, runs, tied=True)
    with contextlib.suppress(Gone):  # the time limit can end it between two lines
        _show(remote, remote.brief(), screen)
        print(f"\n{_HELP}\n", file=screen)
        while not _one_line(remote, screen):
            pass
    _print_result(remote.run_dir, as_json)


def _one_line(remote: Remote, screen: TextIO) -> bool:
    """Read a move and make it. Returns whether the run is over."""

    def interrupt(*_: object) -> None:
        threading.Thread(target=remote.interrupt, daemon=True).start()

    def forget(*_: object) -> None:
        raise InterruptedError

    before = signal.signal(signal.SIGINT, forget)
    try:
        verb, text = _read(screen)
        signal.signal(signal.SIGINT, interrupt)
        if verb not in VERBS[1:-1]:
            print(_HELP if verb else "", end="\n" * bool(verb), file=screen)
            return False
        shown = _take(remote, verb, text)
        _show(remote, shown, screen)
        return shown.done
    except InterruptedError:
        print(file=screen)
        return False
    finally:
        signal.signal(signal.SIGINT, before)


def _read(screen: TextIO) -> tuple[str, str]:
    def line(prompt: str) -> str:
        with contextlib.redirect_stdout(screen):
            return input(prompt if sys.stdin.isatty() else "").removeprefix("\ufeff").rstrip("\r")

    try:
        first = line("sandbox$ ").strip()
        if not first.startswith(":"):
            return "bash" if first else "", first
        verb, _, text = first[1:].partition(" ")
        if verb.lower() in ("bash", "python") and not text:
            lines = []
            while (more := line("> ")).strip().lower() != ":end":
                lines.append(more)
            text = "\n".join(lines)
        return verb.lower() or "help", text
    except EOFError:
        return "stop", ""


def _take(remote: Remote, verb: str, text: str) -> Shown:
    calls: dict[str, tuple[str, dict[str, Any]]] = {
        "bash": ("execute_code", {"language": "bash", "code": text}),
        "python": ("execute_code", {"language": "python", "code": text}),
        "view": ("view_image", {"path": text.strip()}),
        "submit": ("submit_results", {}),
    }
    if verb in calls:
        return remote.step(*calls[verb])
    return remote.brief() if verb == "brief" else remote.close()


def _show(remote: Remote, shown: Shown, screen: TextIO) -> None:
    print(printable(shown.text).rstrip("\n"), file=screen, flush=True)
    for url in () if shown.done else shown.images:
        file = remote.folder / f"picture-{secrets.token_hex(3)}.png"
        file.write_bytes(base64.b64decode(url.partition(",")[2]))
        print(f"The picture is saved as {file} until the run ends.", file=screen, flush=True)


def _open(settings: RunSettings, runs: Path, tied: bool) -> Remote:
    from harness.cli.live import building

    with building() as progress:
        return host(settings, runs, progress, tied)


def _print_result(run_dir: Path, as_json: bool) -> None:
    from harness.cli.scorecard import scorecard
    from harness.records.folders import load_result
    from harness.records.record import RESULT_FILE

    if not (run_dir / RESULT_FILE).exists():
        remedy = f"medstage rescore {shlex.quote(str(run_dir))}"
        raise InfraError(f"The run ended before it was scored. Try: {remedy}")
    scored = load_result(run_dir)
    if as_json:
        print_json(scored.model_dump(mode="json"))
    elif scored.scores is not None:
        out().print(scorecard(scored), crop=False)
    if scored.scores is None:
        raise InfraError(f"{scored.reason.rstrip('.')}. The run is not scored; see {run_dir}")


def _note(game: str) -> Path:
    """The file that says where a game is."""
    from tracks.catalog.finding import cache_dir

    if not re.fullmatch(r"\w[\w.-]{0,99}", game):
        raise UserError(f"{game!r} cannot name a game. Use letters, digits, `.`, `-` and `_`.")
    return cache_dir() / "games" / game


def _find(game: str) -> Remote:
    try:
        return Remote(*map(Path, json.loads(_note(game).read_bytes())))
    except FileNotFoundError:
        remedy = f"medstage play start {game} --task TASK"
        raise UserError(f"There is no game {game}. Begin it with: {remedy}") from None


def _is_live(remote: Remote) -> bool:
    with contextlib.suppress(Gone):
        remote.brief()
        return True
    return False
