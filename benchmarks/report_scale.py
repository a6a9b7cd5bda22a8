"""The time and memory that `medstage report` takes on thousands of made-up runs of 33 turns."""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from itertools import count, islice, product
from pathlib import Path
from typing import Any

from harness.base.settings import STAGES
from harness.records.events import ModelReply, RunEnded, ToolCall, ToolResult
from harness.records.record import AgentRecord, RunLimits, RunRecord, TaskRecord
from harness.records.result import Criterion, Result, RunError, Scores, TaggedAction, Usage
from harness.report.measures import STAGE_SCORES
from harness.report.rows import totals
from harness.stages.grader import CRITERIA, ERROR_KINDS

TURNS = 33
AGENTS, TASKS = 6, 24
SIZES = (10_000, 100_000)
ADDED = 100
_MAX_LINKS = 50_000
"""To one file. ext4 allows 65,000."""
_WHY = "A sentence of the usual length, which names the evidence that the rule rests on."


def _result(agent: int, task: int, tier: str, chance: random.Random) -> Result:
    skill = 1.5 + 0.5 * agent
    values = {name: chance.betavariate(skill, 1.2) for name in (*STAGE_SCORES, "task")}
    kinds = chance.sample(sorted(ERROR_KINDS), chance.choice((0, 0, 1, 1, 2, 3)))
    return Result(
        run_dir="",
        task=f"task-{task:02}",
        track=f"track-{task % 5}",
        tier=tier,
        agent="made-up",
        name=f"made-up agent {agent}",
        model=None,
        sandbox="none",
        status="submitted",
        evidence="events",
        synthetic=True,
        scores=Scores(**values, **totals(values)),
        criteria=[
            Criterion(id=name, met=chance.random() < 0.8, turns=(3, 4), why=_WHY)
            for name in CRITERIA
        ],
        errors=[
            RunError(
                code=ERROR_KINDS[kind][0],
                kind=kind,
                stage=chance.choice(STAGES),
                turns=(9,),
                why=_WHY,
            )
            for kind in kinds
        ],
        actions=[
            TaggedAction(turn=turn + 1, stage=STAGES[5 * turn // TURNS], why=_WHY)
            for turn in range(TURNS)
        ],
        usage=Usage(
            turns=TURNS,
            seconds=chance.uniform(600, 3000),
            cost_usd=chance.uniform(1, 3) * (1 + agent * 7 % 5),
        ),
    )


def _trace() -> str:
    events: list[Any] = []
    for turn in range(1, TURNS + 1):
        code = {"language": "python", "code": "print(volume.shape, volume.dtype)\n" * 20}
        events += [
            ModelReply(turn=turn, model="made-up", text=_WHY * 3),
            ToolCall(turn=turn, action=turn, tool="execute_code", arguments=code),
            ToolResult(turn=turn, action=turn, exit_code=0, stdout="(512, 512, 300) int16\n" * 20),
        ]
    events.append(RunEnded(turn=TURNS, status="submitted"))
    return "".join(event.model_dump_json() + "\n" for event in events)


def make_runs(root: Path, start: int, stop: int) -> None:
    """Runs `start` to `stop` of an endless grid. All share one trace, by hard links."""
    chance, shared = random.Random(start), root / f".shared-{start}"
    shared.mkdir(parents=True)
    record = RunRecord(
        id="made-up",
        started=datetime.now(UTC),
        task=TaskRecord(id="made-up", track="made-up", output_file="", cases=()),
        tier="lite",
        agent=AgentRecord(name="made-up", design="made-up"),
        limits=RunLimits(max_turns=TURNS, max_time=3600),
        sandbox="none",
    )
    (shared / "run.json").write_text(record.model_dump_json())
    (shared / "trace.jsonl").write_text(_trace())
    grid = (c for _ in count() for c in product(range(AGENTS), range(TASKS), ("lite", "standard")))
    for number, cell in enumerate(islice(grid, start, stop), start):
        folder = root / f"run-{number:06}"
        folder.mkdir()
        for name in ("run.json", "trace.jsonl"):
            os.link(shared / name, folder / name)
        (folder / "result.json").write_text(_result(*cell, chance).model_dump_json(indent=1))


def _report(runs: Path, out: Path, pages: str) -> dict[str, float]:
    command = [sys.executable, "-m", "medstage", "report", runs, "--out", out]
    command += ["--run-pages", pages]
    start = time.perf_counter()
    quiet: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen(
        command, env=os.environ | {"MEDSTAGE_CACHE": f"{out}.cache"}, **quiet
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mib": round(usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)),
    }


def _opening_seconds(out: Path) -> dict[str, float]:
    """Until each page has loaded and drawn its table. Empty without Chromium."""
    if not (program := shutil.which("chromium")):
        return {}
    from playwright.sync_api import sync_playwright

    seconds = {}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        for name in ("index", "list"):
            start = time.perf_counter()
            page.goto((out / f"{name}.html").as_uri())
            page.locator("tbody tr").first.wait_for()
            seconds[f"{name}_opens_seconds"] = round(time.perf_counter() - start, 2)
    return seconds


def measure(sizes: tuple[int, ...] = SIZES, pages: str = "examples") -> dict[str, Any]:
    """Each report from nothing, and then again once a few more runs have come."""
    figures, made = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        runs = Path(folder, "runs")
        for size in sizes:
            out = Path(folder, f"report-{size}")
            for start in range(made, size, _MAX_LINKS):
                make_runs(runs, start, min(start + _MAX_LINKS, size))
            first = _report(runs, out, pages) | _opening_seconds(out)
            make_runs(runs, size, made := size + ADDED)
            figures[f"{size} runs"] = first | {"again": _report(runs, out, pages)}
    return figures


if __name__ == "__main__":
    print(json.dumps({"examples": measure(), "all": measure(SIZES[:1], "all")}, indent=2))
