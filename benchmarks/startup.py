"""`medstage --help` beside `mini --help`: the median wall time of runs made in turns."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peer import MINI_SWE_AGENT, peer_environment, python_with

SAMPLES = 15


def seconds(program: list[str], env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([*program, "--help"], env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def measure() -> dict[str, float]:
    mini = python_with(MINI_SWE_AGENT, "from minisweagent.run.mini import app; app()")
    programs = ([str(Path(sys.executable).with_name("medstage"))], mini)
    with tempfile.TemporaryDirectory() as scratch:
        env = peer_environment(scratch)
        pairs = [[seconds(program, env) for program in programs] for _ in range(SAMPLES)]
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    return {"ours_s": ours, "peer_s": peer}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
