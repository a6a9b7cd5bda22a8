"""Grids of the tiny task, and batches that a test can watch and hit."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import tomli_w

from harness.batch.checks import MODEL_BRIEF
from harness.batch.grid import read_grid
from harness.batch.plan import make_plan
from harness.records.trace import read_trace
from tests.support.cli import medstage, medstage_json
from tests.support.provider import bash, submit
from tests.support.tasks import ANSWER_ALL, tiny_task

NOOP = {"name": "noop", "agent": "noop"}


def is_check(request):
    return MODEL_BRIEF in json.dumps(request.messages)


def answer(request):
    """Two turns, which score 0.75."""
    return submit() if request.turn else bash(ANSWER_ALL)


def program(name, code):
    """An agent that is a shell command, and calls no model."""
    return {"name": name, "command": code}


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


class Batch:
    """A folder with the tiny task, a grid and its runs."""

    def __init__(self, root, toml=""):
        self.root, self.grid, self.runs = root, root / "grid.toml", root / "runs"
        self.task = tiny_task(root / "task", toml=toml)

    def write(self, *agents, **keys):
        grid = {"tasks": ["task"], "sandbox": "local", "agents": list(agents or [NOOP]), **keys}
        self.grid.write_text(tomli_w.dumps(grid))
        return self

    def plan(self):
        return make_plan(read_grid(self.grid), self.grid)

    def ids(self):
        return [cell.id for cell in self.plan().cells]

    def run(self, *flags, **options):
        return medstage("batch", self.grid, "--runs", self.runs, *flags, **options)

    def status(self):
        return medstage_json("status", self.runs)

    @contextlib.contextmanager
    def started(self, *flags, prefix=(), env=None):
        command = [*prefix, sys.executable, "-P", "-m", "medstage", "batch", self.grid]
        process = subprocess.Popen(
            [*command, "--runs", self.runs, *flags],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()

    def folders(self):
        return sorted(self.runs.glob("[!.]*/"))

    def attempts(self):
        return sorted(self.runs.glob(".attempts/*/*/"))

    def results(self):
        return [read(folder / "result.json") for folder in self.folders()]

    def files_holding(self, text):
        files = (path for path in self.runs.rglob("*") if path.is_file())
        return [path for path in files if text.encode() in path.read_bytes()]


def read(path):
    return json.loads(path.read_text())


def finishes(process, status=0):
    output = process.communicate(timeout=500)[0]
    assert process.returncode == status, output
    return output


def span(folder):
    """From the run's first event to its end, or to its last event."""
    events = read_trace(folder / "trace.jsonl")
    end = next((event for event in events if event.type == "run_ended"), events[-1])
    return events[0].time, end.time


def devices_held(folders):
    """For each node and device, the spans of the runs that held it, in order."""
    held = {}
    for folder in folders:
        for device in read(folder / "run.json")["gpus"]:
            held.setdefault((read(folder / "worker.json")["node"], device), []).append(span(folder))
    return {device: sorted(spans) for device, spans in held.items()}
