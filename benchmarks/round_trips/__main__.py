"""`python -m benchmarks.round_trips [--seeds N] [FORMAT ...]`. It exits with 1 if any differs."""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.round_trips import boxes, masks
from tracks.core.errors import TaskError

TRIPS = masks.TRIPS | boxes.TRIPS


def trip(name: str, seed: int) -> int:
    """How many voxels or boxes changed."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the writers' remarks
        return TRIPS[name](np.random.default_rng(seed), Path(scratch, "export"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(TRIPS), help=", ".join(TRIPS))
    parser.add_argument("--seeds", type=int, default=500)
    arguments, failed = parser.parse_args(), False
    print("| Format and writer | Trips | Exact |\n|---|--:|--:|")
    for name in arguments.formats:
        exact = 0
        for seed in range(arguments.seeds):
            try:
                fault = trip(name, seed)
            except TaskError as error:
                fault = error
            exact += not fault
            if fault:
                print(f"{name}, seed {seed}: {fault}", file=sys.stderr)
        failed |= exact < arguments.seeds
        print(f"| {name} | {arguments.seeds} | {exact} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
