"""Small tasks of text questions, and methods run on them against a scripted provider."""

import json
import re
from pathlib import Path

from harness.records.trace import read_trace
from tests.support.provider import text_of
from tracks.catalog.definitions import adapt_definition
from tracks.catalog.prepare import prepare

OPTIONS = {"A": "aspirin", "B": "bismuth", "C": "codeine", "D": "digoxin"}


def row(number, **more):
    """The answer is always B."""
    question = f"Which drug suits patient {number}?"
    return {"realidx": number, "question": question, "options": OPTIONS, "answer_idx": "B"} | more


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return path


def prepare_table(source, out, **options):
    definition = adapt_definition(out.name, track="qa", layout="table", options=options, task={})
    return prepare(definition, source, out)


def qa_task(root, questions=2, examples=0):
    """Questions are numbered from 100, and examples from 500."""
    source = write_rows(root / "source" / "test.jsonl", map(row, range(100, 100 + questions)))
    if examples:
        write_rows(source.with_name("train.jsonl"), map(row, range(500, 500 + examples)))
    return prepare_table(source, root / "quiz").task.root


def prompt(request):
    return text_of(request.messages[-1])


def patient(request):
    """The number of the last question in the request."""
    return int(re.findall(r"patient (\d+)", prompt(request))[-1])


def events(result, kind):
    return [e for e in read_trace(Path(result.run_dir, "trace.jsonl")) if e.type == kind]
