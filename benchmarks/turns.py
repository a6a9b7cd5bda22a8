"""Harness CPU per turn beside mini-swe-agent's: `true`, from a mock model inside the process.

Each side writes its log every turn. Ours also has the observer on, and its figure includes the
command server in the sandbox. Neither includes litellm, or the command's own process.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from PIL import Image

import medstage
from benchmarks.peer import MINI_SWE_AGENT, peer_environment, python_with
from sandboxes.bubblewrap import BubblewrapSandbox

REPEATS = 5
START_SECONDS = 2
"""For the scoring process to finish its imports. Neither side's start-up is counted."""
PEER = """
import sys, time
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output

marks = []
class Mock(DeterministicModel):
    def query(self, messages, **kwargs):
        marks.append(time.process_time())
        return make_output("Next.", [{"command": "true"}], cost=0)

DefaultAgent(
    Mock(outputs=[]), LocalEnvironment(), system_template="Work.", instance_template="{{task}}",
    step_limit=101, output_path=sys.argv[1],
).run("task")
print((marks[-1] - marks[0]) * 10)
"""


def make_task(root: Path, cases: int) -> Path:
    for number in range(cases):
        public, private = (root / side / f"case_{number:04}" for side in ("public", "private"))
        public.mkdir(parents=True)
        private.mkdir(parents=True)
        Image.new("L", (4, 4)).save(public / "scan.png")
        (public / "question.json").write_text('{"question": "A mass?", "images": ["scan.png"]}')
        (private / "answer.json").write_text('{"answer": "no"}')
    (root / "task.toml").write_text('id = "bench"\ntrack = "vqa"\n')
    return root


def quickest_sandbox() -> str:
    return "local" if BubblewrapSandbox.unavailable() else "bubblewrap"


def cpu_seconds(pid: int) -> float:
    """Of a process, and of every descendant that is alive between two commands."""
    total = time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid, which Python lacks
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has just ended
            total += sum(cpu_seconds(int(c)) for c in (thread / "children").read_text().split())
    return total


def our_turns(task: Path, spans: list[tuple[int, int]]) -> list[float]:
    """Milliseconds per turn, within each span of turns."""
    marks: dict[int, float] = {}
    wanted, turn = {edge for span in spans for edge in span}, 0

    def completion(**arguments: Any) -> dict[str, Any]:
        nonlocal turn
        turn += 1
        if turn == 1:
            time.sleep(START_SECONDS)
        if turn in wanted:
            marks[turn] = cpu_seconds(os.getpid())
        function = {"name": "execute_code", "arguments": '{"language": "bash", "code": "true"}'}
        calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
        message = {"role": "assistant", "content": "Next.", "tool_calls": calls}
        return {
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10},
        }

    with patch("harness.models.library.completion", completion):
        result = medstage.run(
            task,
            model="openai/mock",
            api_base="http://127.0.0.1:9/v1",
            sandbox=quickest_sandbox(),
            max_turns=max(wanted),
            runs=task.parent / "runs",
        )
    if (result.status, result.evidence) != ("turn_limit", "events"):
        raise RuntimeError(f"The run ended as {result.status}: {result.reason}")
    return [(marks[last] - marks[first]) / (last - first) * 1000 for first, last in spans]


def measure() -> dict[str, float]:
    """The median of a few repeats, made in turns."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (make_task(Path(scratch, str(n)), n) for n in (10, 2000))
        peer = [*python_with(MINI_SWE_AGENT, PEER), f"{scratch}/trajectory.json"]
        for _ in range(REPEATS):
            theirs = float(subprocess.check_output(peer, env=peer_environment(scratch)))
            ours = our_turns(small, [(1, 101), (10, 110), (950, 1050)])
            rows.append([theirs, *ours, *our_turns(large, [(10, 110)])])
    names = ("peer_ms", "ours_ms", "at_turn_10_ms", "at_turn_1000_ms", "with_2000_cases_ms")
    return dict(zip(names, map(statistics.median, zip(*rows, strict=True)), strict=True))


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
