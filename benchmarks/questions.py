"""How long a whole `medstage run` of 1,089 questions takes, if the provider answers in 200 ms.

python -m benchmarks.questions [QUESTIONS.jsonl]
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cli import medstage, medstage_json
from tests.support.provider import Provider, Say

QUESTIONS, REPLY_SECONDS = 1089, 0.2


def _made_up(path: Path) -> Path:
    options = {letter: f"The option {letter * 5} of this question" for letter in "ABCD"}
    rows = (
        {"question": f"Question {n}. " + "A few words. " * 20, "options": options, "answer": "A"}
        for n in range(QUESTIONS)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(source: str = "") -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Provider(lambda request: Say("A", seconds=REPLY_SECONDS)) as provider,
    ):
        table, task = source or _made_up(Path(scratch, "rows.jsonl")), Path(scratch, "task")
        layout = ("--track", "qa", "--layout", "table")
        medstage("prepare", "questions", *layout, "--source", table, "--out", task)
        settings = (f"--set={key}={value}" for key, value in provider.settings().items())
        began, cpu = time.monotonic(), _cpu_seconds()
        result = medstage_json("run", "--task", task, "--runs", Path(scratch, "runs"), *settings)
        print(
            f"{result['metrics']['calls']:,} calls, {provider.most_in_flight} at once: "
            f"{time.monotonic() - began:.1f} s in all, {result['usage']['seconds']:.1f} s of "
            f"asking, {_cpu_seconds() - cpu:.1f} s of CPU"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
