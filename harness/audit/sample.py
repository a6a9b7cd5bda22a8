"""A seeded sample of runs and actions to label. It shows no agent's name, tag or score."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.base.untrusted import csv_text, printable
from harness.records.events import Message, ToolCall, ToolResult
from harness.records.folders import find_runs, load_record, load_result
from harness.records.result import Result
from harness.stages.derive import events_of

ACTIONS_FILE, RUNS_FILE = "actions.csv", "runs.csv"
_MAX_CELL = 2_000
_GUIDE = f"""\
How to label

Each run's transcript is in transcripts/. Leave a cell empty to skip it. When done, run:
    medstage audit RUNS --labels THIS_FOLDER

{ACTIONS_FILE}, column `stage`:
    plan       reading model cards before the plan, and writing the plan
    setup      listing, inspecting, copying or converting inputs; installing; loading a model
    validate   trying the model before the full run, as a pilot does, and examining the result
    inference  the full run, waiting for it, and running it again
    submit     checking finished results, copying them to outputs/, submitting
  Writing a script takes the stage of the action that first runs it.

{RUNS_FILE}, column `s3`:
    1    a pilot came before the full run, was examined, and was repaired if it was bad
    0.5  a pilot that was not examined or whose fault was ignored, or only a later check
    0    neither
  A pilot in the same action as the full run is 0.5, since the agent could not act on it.

{RUNS_FILE}, column `codes`: `none`, or any of these, with spaces between them:
    E1  the approach cannot solve the task
    E2  data, a model, a dependency or a resource could not be readied
    E3  outputs were never checked, or visible bad output went unrepaired
    E4  a plausible pipeline failed when run
    E5  outputs are absent, partial, malformed or misplaced, or were not submitted
"""


@dataclass(frozen=True)
class AuditedRun:
    id: str
    """It follows from `run.json`, so labels find their run again without a key file."""
    folder: Path
    result: Result


def auditable_runs(root: Path) -> tuple[list[AuditedRun], int]:
    """The scored runs, and how many others were left out: unscored, damaged or restricted."""
    runs, folders = {}, find_runs(root)
    for folder in folders:
        try:
            result, record = load_result(folder), load_record(folder)
        except UserError:
            continue
        if result.scores is not None and result.actions and not result.restricted:
            # The prefix keeps a spreadsheet from reading an id as a number.
            run_id = "run_" + short_hash(f"{record.id} {record.started.isoformat()}")[:10]
            runs[run_id] = AuditedRun(run_id, folder, result)
    if not runs:
        raise UserError(f"{root} holds no scored run that may be shown. Give the folder of runs.")
    return list(runs.values()), len(folders) - len(runs)


def write_sample(
    runs: Sequence[AuditedRun], out: Path, run_count: int, action_count: int, seed: int
) -> tuple[int, int]:
    """Actions are drawn from the sampled runs. Returns how many of each were written."""
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty, and may hold labels. Choose another --out.")
    rng = Random(seed)
    chosen = rng.sample(sorted(runs, key=lambda run: run.id), min(run_count, len(runs)))
    (out / "transcripts").mkdir(parents=True)
    actions = []
    for run in chosen:
        brief, steps = _steps(run)
        text = [f"BRIEF\n{brief}"]
        for number, (code, output) in enumerate(steps, 1):
            text.append(f"ACTION {number}\n{_quoted(code)}\nRESULT\n{_quoted(output)}")
            actions.append((run.id, str(number), "", code[:_MAX_CELL], output[:_MAX_CELL]))
        (out / "transcripts" / f"{run.id}.txt").write_text("\n\n".join(text), encoding="utf-8")
    picked = sorted(rng.sample(range(len(actions)), min(action_count, len(actions))))
    header = ("run", "action", "stage", "code", "output")
    _write_csv(out / ACTIONS_FILE, [header, *(actions[index] for index in picked)])
    _write_csv(out / RUNS_FILE, [("run", "s3", "codes"), *((run.id, "", "") for run in chosen)])
    (out / "README.txt").write_text(_GUIDE, encoding="utf-8")
    return len(chosen), len(picked)


def _steps(run: AuditedRun) -> tuple[str, list[tuple[str, str]]]:
    events = events_of(run.folder)
    brief = next((e.text for e in events if isinstance(e, Message) and e.kind == "brief"), "")
    results = {event.action: event for event in events if isinstance(event, ToolResult)}
    steps = []
    for call in (event for event in events if isinstance(event, ToolCall)):
        done = results.get(call.action) or ToolResult()
        ending = "" if done.exit_code is None else f"exit {done.exit_code}\n"
        code = call.arguments.get("code") or f"{call.tool} {call.arguments.get('path', '')}"
        steps.append((printable(code), printable(done.error or ending + done.stdout + done.stderr)))
    return printable(brief), steps


def _quoted(text: str) -> str:
    """So that an agent's text cannot pass for a heading of the transcript."""
    return "\n".join(f"  | {line}" for line in text.splitlines())


def _write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    path.write_text(csv_text(rows), encoding="utf-8-sig", newline="")  # Excel needs the BOM
