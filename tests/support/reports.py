"""Made-up results and run folders, for the tests of reports."""

import itertools
from datetime import UTC, datetime

from PIL import Image

from harness.records.events import (
    Message,
    ModelReply,
    Observation,
    Observed,
    RunEnded,
    Snapshot,
    ToolCall,
    ToolResult,
)
from harness.records.record import AgentRecord, RunLimits, RunRecord, TaskRecord
from harness.records.result import Result, Scores
from harness.report.rows import rows_of
from tracks.core.base import CaseScore, TaskScore

_numbers = itertools.count(1)
STAGES = ("plan", "inference", "submit")


def result(name="a", task="t1", score=0.5, scores=None, usage=None, **fields):
    """Every score is `score`, but for those in `scores`."""
    defaults = {
        "run_dir": "",
        "track": "segmentation",
        "tier": "lite",
        "agent": "react",
        "model": "made-up",
        "sandbox": "none",
        "status": "submitted",
        "evidence": "events",
        "actions": [{"turn": t, "stage": s, "why": ""} for t, s in enumerate(STAGES, 1)],
        "usage": {"turns": 3, "seconds": 60, "cost_usd": 1.0, **(usage or {})},
    }
    known = (
        None if score is None else {**dict.fromkeys(Scores.model_fields, score), **(scores or {})}
    )
    return Result(**{**defaults, "name": name, "task": task, "scores": known, **fields})


def error(code="E3", kind="never_checked", stage="validate", turns=(2,), **fields):
    return {"code": code, "kind": kind, "stage": stage, "turns": turns, "why": "", **fields}


def criterion(name, met, turns=(), why=""):
    return {"id": name, "met": met, "turns": turns, "why": why}


def rows(*results):
    return [row for each in results for row in rows_of(f"run-{next(_numbers):05}", each)]


def write_run(root, made, text="text", folder=None):
    """A whole run folder. `text` stands wherever an agent or a data set can put text."""
    run = root / (folder or f"run-{next(_numbers):05}")
    (run / "pictures").mkdir(parents=True)
    (run / "snapshots").mkdir()
    case = "case-" + "".join(filter(str.isalnum, text))[:40]
    task = TaskRecord(
        id=made.task, track=made.track, output_file="x", cases=(case,), restricted=made.restricted
    )
    record = RunRecord(
        id=run.name,
        started=datetime(2026, 1, 1, tzinfo=UTC),
        task=task,
        tier=made.tier,
        agent=AgentRecord(name=made.name, design=made.agent),
        limits=RunLimits(max_turns=9, max_time=9),
        sandbox=made.sandbox,
        cell=made.cell,
    )
    snapshots = (
        Snapshot(path="workspace/plan/plan.md", sha256="", text=f"# The plan\n{text}"),
        Snapshot(path="workspace/plan/plan.png", sha256="", file="snapshots/plan.png"),
    )
    seen = Observation(read=(f"data/{text}",), snapshots=snapshots)
    code = {"language": "bash", "code": f"echo {text}"}
    events = [
        Message(kind="brief", text=text),
        ModelReply(turn=1, model="made-up", text=text, reasoning=text, input_tokens=7, cost_usd=1),
        ToolCall(turn=1, action=1, tool=text, raw_arguments=text),
        ToolResult(turn=1, action=1, error=text),
        ToolCall(turn=2, action=2, tool="execute_code", arguments=code),
        ToolResult(turn=2, action=2, exit_code=1, stdout=text, stderr=text),
        Observed(turn=2, action=2, observation=seen),
        ToolCall(turn=3, action=3, tool="submit_results"),
        RunEnded(turn=3, status=made.status, reason=text, traceback=text),
    ]
    cases = {case: CaseScore(status="invalid", reason=text, metrics={text: 1})}
    (run / "run.json").write_text(record.model_dump_json())
    (run / "result.json").write_text(made.model_dump_json())
    (run / "trace.jsonl").write_text("".join(e.model_dump_json() + "\n" for e in events))
    (run / "task_score.json").write_text(TaskScore(task_score=0, cases=cases).model_dump_json())
    for picture in (f"pictures/{case}.png", "snapshots/plan.png"):
        Image.new("RGB", (40, 20), "teal").save(run / picture)
    return run


def wordy(text, **fields):
    """A result with `text` in each of its free-text fields."""
    return result(
        reason=text,
        errors=[error(why=text)],
        criteria=[criterion("s3.pilot", False, (2,), text)],
        actions=[{"turn": t, "stage": s, "why": text} for t, s in enumerate(STAGES, 1)],
        metrics={text: text},
        **fields,
    )
