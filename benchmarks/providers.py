"""Inject each known provider fault at each request of a run, and compare with the clean run.

    python -m benchmarks.providers [--seed N] [--share 0.1]

A fault that is retried must leave the scores as they were, and any other must leave none. The
providers are the strict ones of the tests, and the agent is a script.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from tests.support.strict import AWS, DIALECTS
from tests.support.strict.base import GARBLED, Dialect
from tests.support.strict.journey import DESIGNS, judge_faulty, travel
from tests.support.tasks import tiny_task


def sweep(folder, draw, share):
    """Each protocol's own faults at each request, under a design that is drawn for each run.

    A fault that all protocols share is tried at each request under one protocol that is drawn.
    """
    task, counts = tiny_task(folder / "task"), Counter()
    clean = {
        (dialect, design): travel(folder, task, dialect, design)
        for dialect in DIALECTS
        for design in DESIGNS
    }
    own = [(d, f) for d in DIALECTS for f in DIALECTS[d].faults if f not in Dialect.faults]
    for dialect, fault in [*own, *((None, fault) for fault in Dialect.faults)]:
        kind = DIALECTS[dialect or "chat"].faults[fault][0]
        longest = max(len(provider.requests) for _, provider in clean.values())
        for at in range(longest if kind != GARBLED else 0):  # a garbled call is the model's own
            route = dialect or draw.choice(list(DIALECTS))
            design = draw.choice([d for d in DESIGNS if at < len(clean[route, d][1].requests)])
            if draw.random() >= share:
                continue
            result, _ = travel(folder, task, route, design, {at: fault})
            shutil.rmtree(result.run_dir)
            wrong = judge_faulty(clean[route, design][0], result, kind)
            counts["wrong" if wrong else "equal" if result.scores else "absent"] += 1
            if wrong:
                print(f"{route}, {design}, {fault!r} at request {at}: {wrong}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of the runs to carry out")
    options = parser.parse_args()
    os.environ.update(AWS)
    with tempfile.TemporaryDirectory() as folder, patch("harness.models.failures._FIRST_PAUSE", 0):
        counts = sweep(Path(folder), random.Random(options.seed), options.share)
    print(", ".join(f"{counts[name]} {name}" for name in ("equal", "absent", "wrong")))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
