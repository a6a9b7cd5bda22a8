"""Play the corpus's scripts through the harness, and keep each run until it would differ."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

from benchmarks.tagger.corpus import Script
from benchmarks.tagger.tasks import settings_for
from harness.agents.base import Agent
from harness.base.errors import InfraError
from harness.base.settings import AgentSettings, parse_settings
from harness.episode.driving import Run
from harness.observe import observer
from harness.records import events, paths
from harness.records.events import ToolResult
from harness.records.record import RESULT_FILE
from harness.runs.preflight import get_ready
from harness.runs.runner import carry_out
from harness.stages.derive import ending_of, events_of
from tracks.core import facts

_THINKING_SECONDS = 10
"""A live run's background job got on while its model thought."""


class Player(Agent):
    scripted = True

    def __init__(self, script: Script) -> None:
        super().__init__(AgentSettings())
        self._script = script

    def solve(self, run: Run) -> None:
        for action in self._script.actions:
            if action.tool == "submit":
                run.submit_results()
            elif action.tool == "view":
                run.view_image(action.code)
            elif run.execute_code(action.tool, action.code).result.background:
                time.sleep(_THINKING_SECONDS if self._script.group == "live" else 0)


def execute(
    scripts: Sequence[Script], evidence: str, sandbox: str, runs: Path, jobs: int
) -> Iterator[Path]:
    """Each script's run folder, in order."""
    common = {"sandbox": sandbox, "network": "none", "agent": {"agent": "noop"}}
    settings = [
        {
            **common,
            "tier": script.tier,
            "probe": script.probe,
            **settings_for(script, runs / ".tasks"),
            **script.settings,
        }
        for script in scripts
    ]
    with ProcessPoolExecutor(jobs) as pool:
        yield from pool.map(_play, scripts, settings, repeat(evidence), repeat(runs / evidence))


def surprises(script: Script, run_dir: Path) -> list[str]:
    """Where a run did not do what its script says, so that its labels may not hold."""
    results = [event for event in events_of(run_dir) if isinstance(event, ToolResult)]
    if len(results) != len(script.actions):
        return [f"{len(results)} of {len(script.actions)} actions ran"]
    return [
        f"action {number} should {'fail' if action.fails else 'succeed'}: "
        f"exit {result.exit_code}, {(result.error or result.stderr)[-300:]!r}"
        for number, (action, result) in enumerate(zip(script.actions, results, strict=True), 1)
        if action.fails != bool(result.exit_code or result.error or result.ended_by)
    ]


def _play(script: Script, settings: dict[str, object], evidence: str, runs: Path) -> Path:
    run_dir = runs / f"{script.name}-{_fingerprint(script, settings)}"
    runs.mkdir(parents=True, exist_ok=True)
    with (runs / f".{script.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two benchmarks may share the folder
        if not (run_dir / RESULT_FILE).exists():
            shutil.rmtree(run_dir, ignore_errors=True)
            os.environ["MEDSTAGE_EVIDENCE"] = evidence
            ready = get_ready(parse_settings(settings))
            carry_out(dataclasses.replace(ready, agent=Player(script)), run_dir)
        if (ending := ending_of(events_of(run_dir))).status == "infra_error":
            shutil.rmtree(run_dir)
            raise InfraError(f"{script.name}: {ending.reason}")
    return run_dir


def _fingerprint(script: Script, settings: dict[str, object]) -> str:
    played = [(action.tool, action.code) for action in script.actions]
    digest = hashlib.sha256(json.dumps([played, settings]).encode())
    recording = sorted(Path(observer.__file__).parent.glob("*.py"))
    for path in [*recording, *(Path(module.__file__) for module in (events, paths, facts))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:10]
