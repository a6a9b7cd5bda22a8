"""The corpus's traces, stored so that grading them needs no sandbox."""

from __future__ import annotations

import json
import lzma
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.tagger.corpus import ROOT
from harness.atif.exporting import trajectory
from harness.atif.importing import Known, import_run
from harness.base.stored import save
from harness.records.events import Event, Message
from harness.records.folders import load_record
from harness.records.record import RESULT_FILE, RUN_FILE, TRACE_FILE, RunRecord
from harness.stages.derive import derive_result, events_of

FOLDER = ROOT / "traces"
_EVENTS = TypeAdapter(list[Event])


@dataclass(frozen=True)
class Trace:
    record: RunRecord
    events: Sequence[Event]

    @classmethod
    def of(cls, run_dir: Path) -> Trace:
        """Without the brief, and without what tells of the machine."""
        record = load_record(run_dir)
        task = record.task.model_copy(update={"folder": ""})
        bare = {"task": task, "settings": {}, "versions": {}, "image": "", "warnings": ()}
        events = [event for event in events_of(run_dir) if not isinstance(event, Message)]
        return cls(record.model_copy(update=bare), events)

    def imported(self) -> Trace:
        """Exported as ATIF, stripped of what only medstage records, and imported with its task."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save(folder / RUN_FILE, self.record)
            lines = "".join(event.model_dump_json() + "\n" for event in self.events)
            (folder / TRACE_FILE).write_text(lines, "utf-8")
            save(folder / RESULT_FILE, derive_result(folder, None))
            exported = trajectory(folder)
            for step in exported["steps"]:
                results = step.get("observation", {}).get("results", ())
                for part in (step, *step.get("tool_calls", ()), *results):
                    part.pop("extra", None)
            (folder / "run.atif.json").write_text(json.dumps(exported | {"extra": {}}))
            run_dir = import_run(folder / "run.atif.json", folder, Known()).run_dir
            return Trace(self.record, events_of(Path(run_dir)))


def store(split: str, traces: Iterable[tuple[str, Trace]]) -> None:
    runs = {
        name: {
            "record": trace.record.model_dump(mode="json", exclude_defaults=True),
            "events": [
                {"type": event.type, **event.model_dump(mode="json", exclude_defaults=True)}
                for event in trace.events
            ],
        }
        for name, trace in traces
    }
    text = json.dumps(runs, ensure_ascii=False)
    for place in (sys.prefix, sys.base_prefix):  # tracebacks name the host's Python
        text = text.replace(f"{place}/", "/usr/")
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{split}.json.xz").write_bytes(lzma.compress(text.encode()))


def load(split: str) -> dict[str, Trace]:
    runs = json.loads(lzma.decompress((FOLDER / f"{split}.json.xz").read_bytes()))
    return {
        name: Trace(RunRecord.model_validate(run["record"]), _EVENTS.validate_python(run["events"]))
        for name, run in runs.items()
    }
