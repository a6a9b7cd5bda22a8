"""CPU of one real turn late in a conversation, beside mini-swe-agent's and Inspect's.

Each harness runs in a process of its own, with its own client and log, against one scripted
provider on loopback. Every command prints about 1 KB. The provider reads the harness's clock.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peer import INSPECT, MINI_SWE_AGENT, peer_environment, python_with
from benchmarks.turns import cpu_seconds, make_task, quickest_sandbox
from tests.support.provider import Provider, Request, Say, bash, call

FIRST, LAST = 100, 130
REPEATS = 3
COMMAND = "seq 1000 1200"
OURS = """
import sys, medstage
url, scratch, turns, sandbox = sys.argv[1:]
medstage.run(f"{scratch}/task", model="openai/mock", api_base=url, max_turns=int(turns),
             sandbox=sandbox, runs=f"{scratch}/runs")
"""
MINI = """
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

url, scratch, turns = sys.argv[1:]
model = LitellmModel(model_name="openai/mock", cost_tracking="ignore_errors",
                     model_kwargs={"api_base": url, "api_key": "none"})
DefaultAgent(model, LocalEnvironment(), system_template="Work.", instance_template="{{task}}",
             step_limit=int(turns), output_path=f"{scratch}/trajectory.json").run("task")
"""
INSPECT_AI = """
from inspect_ai import Task, eval
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.tool import bash

url, scratch, turns = sys.argv[1:]
task = Task([Sample("task")], solver=react(tools=[bash()]), sandbox="local")
eval(task, get_model("openai-api/mock/mock", base_url=url, api_key="none"), display="none",
     message_limit=2 * int(turns) + 2, log_dir=f"{scratch}/logs")
"""


def turn_ms(command: list[str], scratch: str, *more: str) -> float:
    marks: dict[int, float] = {}

    def script(request: Request) -> Say:
        if request.turn in (FIRST, LAST):
            marks[request.turn] = cpu_seconds(harness.pid)
        return call("bash", command=COMMAND) if "bash" in request.tools else bash(COMMAND)

    with Provider(script) as provider:
        arguments = [provider.url, scratch, str(LAST + 1), *more]
        harness = subprocess.Popen([*command, *arguments], env=peer_environment(scratch))
        harness.wait()
        history = provider.requests[LAST].messages
    if sum("1200" in json.dumps(m) for m in history if m["role"] == "tool") != LAST:
        raise RuntimeError("The harness did not send the output of every command.")
    return (marks[LAST] - marks[FIRST]) / (LAST - FIRST) * 1000


def measure() -> dict[str, float]:
    """Milliseconds by harness: the median of a few repeats, made in turns."""
    with tempfile.TemporaryDirectory() as scratch:
        make_task(Path(scratch, "task"), 10)
        harnesses = {
            "medstage": ([sys.executable, "-c", OURS], scratch, quickest_sandbox()),
            "mini-swe-agent": (python_with(MINI_SWE_AGENT, MINI), scratch),
            "Inspect": (python_with(INSPECT, INSPECT_AI), scratch),
        }
        rows = [{name: turn_ms(*how) for name, how in harnesses.items()} for _ in range(REPEATS)]
    return {name: statistics.median(row[name] for row in rows) for name in harnesses}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
