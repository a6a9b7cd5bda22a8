"""What a trivial episode costs: `python -m benchmarks.episodes [EPISODES]`. Linux only.

Each opens a fresh draw in bubblewrap, runs `true` five times, submits and is scored. CPU time and
memory are those of this process and all its descendants, living or not.
"""

import os
import statistics
import sys
from pathlib import Path

import medstage
from harness.scoring.worker import _nursery
from tracks.catalog.definitions import definitions
from tracks.catalog.registry import get_track

EACH_DEMO = 12
LONG_RUN = "demo-vqa"


def family(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(p for f in files for child in f.read_text().split() for p in family(int(child)))]


def used() -> tuple[float, float]:
    """Seconds of CPU, and MiB resident."""
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in family(os.getpid())]
    fields = [stat.rpartition(")")[2].split() for stat in stats]
    ticks = sum(int(value) for one in fields for value in one[11:15])
    pages = sum(int(one[21]) for one in fields)
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def play(task: str, episodes: int) -> tuple[list[float], list[float]]:
    seconds, memory = [], []
    _nursery.stop()  # or this task would gain from the imports of the one before
    with medstage.Environment(task, sandbox="bubblewrap") as environment:
        for seed in range(episodes):
            before, _ = used()
            environment.reset(seed)
            for _ in range(5):
                environment.step("execute_code", {"language": "bash", "code": "true"})
            assert environment.step("submit_results").reward == 0
            after, resident = used()
            seconds.append(after - before)
            memory.append(resident)
    return seconds, memory


def main(episodes: int = 1000) -> None:
    print("| Task | First | Second | Median of the rest | Most |\n|---|--:|--:|--:|--:|")
    for name in sorted(
        name
        for name, known in definitions().items()
        if known.generated and get_track(known.track).tools
    ):
        first, second, *rest = play(name, EACH_DEMO)[0]
        figures = (first, second, statistics.median(rest), max(rest))
        print(f"| `{name}` | {' | '.join(f'{x:.2f} s' for x in figures)} |", flush=True)
    seconds, memory = play(LONG_RUN, episodes)
    marks = ", ".join(f"{memory[n - 1]:.1f} MiB at {n:,}" for n in (10, episodes // 2, episodes))
    print(f"\n{LONG_RUN}: mean {statistics.fmean(seconds):.2f} s, most {max(seconds):.2f}; {marks}")
    print(f"Open descriptors at the end: {len(list(Path('/proc/self/fd').iterdir()))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
