"""`medstage learn` with a scripted pupil and learner: python -m benchmarks.learning [TRIALS]

It counts how often a useless skill is kept, over whole runs of three rounds. Then it kills the
command and all its workers at random moments, and counts the calls that were answered twice.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.episodes import family
from tests.harness.test_learn import HARMFUL, HELPFUL, learn
from tests.support.learning import both, course, skill
from tests.support.provider import Provider

USELESS = [skill(f"idea-{number}", "Breathe.") for number in range(3)]


def useless(trials: int) -> None:
    kept = 0
    for trial in range(trials):
        with tempfile.TemporaryDirectory() as scratch, Provider(both(*USELESS)) as provider:
            model = provider.settings()
            grid = course(Path(scratch), model, model, choose=8, test=1, salt=f"-{trial}")
            with contextlib.redirect_stdout(None):
                kept += any(one.outcome == "kept" for one in learn(grid).rounds)
    print(f"A useless skill was kept in {kept} of {trials} trials.", flush=True)


def killed(scratch: Path, kills: int) -> tuple[object, Counter[str], int]:
    """Each kill comes up to 0.3 s after one of the provider's next few answers."""
    draw, done = random.Random(kills), 0
    with Provider(both(HELPFUL, HARMFUL, USELESS[0])) as provider:
        model = provider.settings()
        grid = course(scratch, model, model, choose=6, salt="-")
        command = [sys.executable, "-m", "medstage", "learn", grid, "--out", "out", "--json"]
        while True:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([*command, "--jobs", "1"], cwd=scratch, **pipes) as process:
                until = provider.replies + draw.randint(1, 7)
                while process.poll() is None and (done == kills or provider.replies < until):
                    time.sleep(0.01)
                if process.poll() == 0:
                    learned = json.loads(process.stdout.read())
                    break
                assert process.poll() is None, process.returncode
                time.sleep(draw.uniform(0, 0.3))
                for pid in family(process.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                done += 1
    asked = Counter("learner" if not r.tools else "pupil" for r in provider.requests)
    return (learned["rounds"], learned["skills"], learned["test"]), asked, done


def main(trials: int = 40) -> None:
    with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as stormy:
        expected, needed, _ = killed(Path(calm), 0)
        found, asked, kills = killed(Path(stormy), 20)
    same = "the same" if found == expected else "OTHER"
    print(f"{kills} kills: {same} decisions; calls {dict(asked)} for {dict(needed)}.", flush=True)
    useless(trials)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
