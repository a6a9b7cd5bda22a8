"""Hit a batch with every kind of fault, and check that no run and no money was lost.

    python benchmarks/chaos.py --runs 200 --seed 1

Two copies of one batch run side by side in Docker, against a scripted provider that fails one
call in five. Meanwhile workers and batches are killed, Docker is restarted and the disk is
filled. The Docker engine and the disk, a small tmpfs, are this script's own. It needs root, and
a shell in which the `env` file of `.ci/engines start` has been sourced.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import tomli_w

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from harness.batch.checks import MODEL_BRIEF  # noqa: E402
from harness.records.trace import read_trace  # noqa: E402
from tests.support import provider as mock  # noqa: E402
from tests.support.tasks import ANSWER_ALL, tiny_task  # noqa: E402

FAULT_SHARE = 0.2
FAULTS = {
    "429": mock.rate_limit(1),
    "500": mock.Fault(500),
    "hang": mock.HANG,
    "broken JSON": mock.BROKEN_JSON,
}
RUNS_PER_BLOW = {
    "kill a worker": 10,
    "kill a batch": 40,
    "kill a batch and its workers": 40,
    "restart Docker": 70,
    "fill the disk": 50,
}
BUDGET = 1000.0
STALL_SECONDS = 400
MEDSTAGE = (sys.executable, "-P", "-m", "medstage")


def sh(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def is_check(request):
    return MODEL_BRIEF in json.dumps(request.messages)


class Script:
    """Two turns for each run: answer every case, and submit."""

    def __init__(self, seed):
        self.random, self.lock, self.faults = random.Random(seed), threading.Lock(), Counter()

    def __call__(self, request):
        with self.lock:
            if self.random.random() < FAULT_SHARE:
                name = self.random.choice(list(FAULTS))
                self.faults[name] += 1
                return FAULTS[name]
        return mock.submit() if request.turn else mock.bash(ANSWER_ALL + "sleep 0.3")


class Arena:
    """The engine, the disk and the copies of the batch."""

    def __init__(self, work, runs, seed):
        self.work, self.count, self.random = work, runs, random.Random(seed)
        self.disk, self.engine, self.grid = work / "disk", work / "e", work / "grid.toml"
        self.runs = self.disk / "runs"
        self.env = os.environ | {
            "DOCKER_HOST": f"unix://{self.engine}/docker/sock",
            "TMPDIR": str(work / "t"),
        }
        self.copies, self.groups = [], []
        self.blows, self.exits = Counter(), Counter()

    @contextlib.contextmanager
    def built(self):
        for folder in (self.disk, self.work / "t"):
            folder.mkdir()
        with contextlib.ExitStack() as stack:
            # Before Docker starts, since it takes a copy of the mounts.
            sh("mount", "-t", "tmpfs", "-o", f"size={16 + self.count // 2}m", "tmpfs", self.disk)
            stack.callback(sh, "umount", "--lazy", self.disk)
            stack.callback(sh, ROOT / ".ci/engines", "stop", self.engine)
            sh(ROOT / ".ci/engines", "start", self.engine, "docker")
            stack.callback(self.kill_all)
            yield self

    def write_grid(self, provider):
        agent = provider.settings(name="scripted", max_tokens=500, request_timeout=4)
        grid = {"tasks": [str(tiny_task(self.work / "task"))], "repeats": self.count}
        limits = {"budget": BUDGET, "max_cost": 1, "max_calls": {"openai": 3}}
        self.grid.write_text(
            tomli_w.dumps(grid | limits | {"sandbox": "docker", "agents": [agent]})
        )

    def start_copy(self, *flags):
        command = [*MEDSTAGE, "batch", self.grid, "--runs", self.runs, "--jobs", "2", *flags]
        with (self.work / "batch.log").open("a") as log:
            copy = subprocess.Popen(
                command, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        self.copies.append(copy)
        self.groups.append(copy.pid)

    def finished(self):
        return sum(1 for _ in self.runs.glob("tiny-*"))

    def workers(self):
        """The live workers of the batches that this script started."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = os.getpgid(int(process.name)) in self.groups
                if ours and b"harness.batch.local" in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
        return found

    def kill_all(self):
        for pid in (*(copy.pid for copy in self.copies), *self.workers()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def live_attempts(self):
        return list(self.runs.glob(".attempts/*/*/worker.json"))

    def strike(self, blow):
        """False if there is nothing to hit just now."""
        if not any(not path.with_name("result.json").exists() for path in self.live_attempts()):
            return False
        time.sleep(self.random.random())
        if blow == "restart Docker":
            sh(ROOT / ".ci/engines", "restart-docker", self.engine)
        elif blow == "fill the disk":
            self.fill_disk(self.random.uniform(2, 5))
        else:
            alive = [copy.pid for copy in self.copies if copy.poll() is None]
            if not (targets := self.workers() if blow == "kill a worker" else alive):
                return False
            kill = os.killpg if blow.endswith("its workers") else os.kill
            with contextlib.suppress(ProcessLookupError):
                kill(self.random.choice(targets), signal.SIGKILL)
        self.blows[blow] += 1
        return True

    def fill_disk(self, seconds):
        deadline = time.monotonic() + seconds
        with (self.disk / "ballast").open("wb", buffering=0) as file:
            while time.monotonic() < deadline:
                try:
                    file.write(bytes(1 << 20))
                except OSError:
                    time.sleep(0.01)
        (self.disk / "ballast").unlink()

    def fight(self):
        """Blows fall at random points of the batch's progress, whatever the machine's speed."""
        blows = [b for b, every in RUNS_PER_BLOW.items() for _ in range(-(-self.count // every))]
        due = sorted((self.random.randrange(max(1, self.count - 8)), blow) for blow in blows)
        done, since = 0, time.monotonic()
        self.start_copy()
        self.start_copy()
        while self.copies:
            if self.finished() > done:
                done, since = self.finished(), time.monotonic()
            assert time.monotonic() - since < STALL_SECONDS, f"the batch stalled at {done} runs"
            if due and due[0][0] <= done and self.strike(due[0][1]):
                due.pop(0)
            for copy in [copy for copy in self.copies if copy.poll() is not None]:
                self.copies.remove(copy)
                self.exits[copy.returncode] += 1
                assert copy.returncode in (0, 3, -signal.SIGKILL), f"exit {copy.returncode}"
                if copy.returncode:
                    self.start_copy()
            time.sleep(0.1)
        while self.workers():
            assert time.monotonic() - since < STALL_SECONDS, "a worker outlived its batch"
            time.sleep(0.1)


def ending(events):
    return next((event for event in events if event.type == "run_ended"), None)


def trace_of(folder):
    return read_trace(folder / "trace.jsonl") if (folder / "trace.jsonl").exists() else []


def check_results(arena):
    cells = json.loads((arena.runs / "batch.json").read_text())["cells"]
    folders = [path for path in arena.runs.iterdir() if path.is_dir() and path.name[0] != "."]
    results = {folder: json.loads((folder / "result.json").read_text()) for folder in folders}
    assert len(cells) == arena.count
    assert sorted(r["cell"] for r in results.values()) == sorted(cell["id"] for cell in cells)
    assert all(result["run_dir"] == str(folder) for folder, result in results.items())
    # Every run did the same, so a fault that was scored against one would make it differ.
    marks = {
        json.dumps([r["status"], r["scores"], [e["kind"] for e in r["errors"]], r["evidence"]])
        for r in results.values()
    }
    assert len(marks) == 1, f"faults changed scores: {marks}"
    assert {(r["status"], r["scores"]["task"]) for r in results.values()} == {("submitted", 0.75)}
    return results


def check_nothing_ran_twice(arena, results, provider):
    last_request = defaultdict(float)
    for request in provider.requests:
        if not is_check(request):
            last_request[request.body["seed"]] = request.time
    for folder, result in results.items():
        lost = [trace_of(path) for path in arena.runs.glob(f".attempts/{folder.name}/*")]
        assert all(not ending(t) or ending(t).status == "infra_error" for t in lost), folder
        own = trace_of(folder)
        assert last_request[result["seed"]] <= own[-1].time, f"{folder} was run after it ended"
        spans = sorted((trace[0].time, trace[-1].time) for trace in (*lost, own) if trace)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans)), f"{folder} ran twice"


def check_money(arena, results, provider):
    status = json.loads(sh(*MEDSTAGE, "status", arena.runs, "--json"))
    cost = status["cost"]
    others = (*arena.runs.glob(".attempts/*/*"), *arena.runs.glob(".batch/checks/*/*"))
    events = [event for folder in (*results, *others) for event in trace_of(folder)]
    recorded = sum(event.cost_usd for event in events if event.type == "model_reply")
    assert cost["reserved_usd"] == 0
    assert recorded - 1e-6 <= provider.cost <= cost["spent_usd"] + 1e-6 <= BUDGET
    return {
        "lost attempts": status["lost_attempts"],
        "USD billed by the provider": round(provider.cost, 4),
        "USD in recorded replies": round(recorded, 4),
        "USD counted, with the bound on lost answers": round(cost["spent_usd"], 4),
        "USD counted for lost attempts": round(cost["lost_usd"], 4),
    }


def check_nothing_is_left(arena):
    assert sh("docker", "ps", "--all", "--quiet", env=arena.env) == "", "a container is left"
    scratch = arena.work / "t"
    left = [*scratch.glob("medstage-sandbox-*"), *scratch.glob("medstage-*/runs/*")]
    assert left == [], f"folders are left: {left}"
    assert "Traceback" not in (arena.work / "batch.log").read_text()


def chaos(work, runs, seed):
    script = Script(seed)
    with Arena(work, runs, seed).built() as arena, mock.Provider(script) as provider:
        try:
            began = time.monotonic()
            arena.write_grid(provider)
            arena.fight()
            seconds = round(time.monotonic() - began)
            results = check_results(arena)
            check_nothing_ran_twice(arena, results, provider)
            money = check_money(arena, results, provider)
            check_nothing_is_left(arena)
            log = (work / "batch.log").read_text().splitlines()
        except BaseException:
            arena.kill_all()
            shutil.copytree(arena.runs, work / "runs", symlinks=True)
            raise
    return {
        "runs": len(results),
        "seconds": seconds,
        "blows": dict(arena.blows),
        "exits of the batch": dict(arena.exits),
        "why it exited with 3": [line for line in log if line.startswith("medstage: ")],
        "provider calls": len(provider.requests),
        "provider faults": dict(script.faults),
        **money,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if os.geteuid() or "MEDSTAGE_TEST_ENGINES" not in os.environ:
        sys.exit("Run this as root, after `.ci/engines start DIR docker` and `. DIR/env`.")
    if not options.inside:  # a mount namespace, so that the tmpfs cannot outlive this script
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.argv, "--inside"])
    work = Path(tempfile.mkdtemp(prefix="chaos-", dir="/tmp"))  # short: it holds unix sockets
    try:
        figures = chaos(work, options.runs, options.seed)
    except BaseException:
        print(f"FAILED. The runs and the log are in {work}", file=sys.stderr)
        raise
    shutil.rmtree(work)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
