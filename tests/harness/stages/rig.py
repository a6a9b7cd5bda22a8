"""Really executed runs of a tiny task, in the local sandbox and under the real observer.

The task's model needs only the standard library, and outputs are checked in this process, so that
an action takes milliseconds.
"""

import json
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from PIL import Image

from harness.machine.staging import staged
from harness.observe.observer import Observer
from harness.records.events import Observed, RunEnded, Submission, ToolCall, ToolResult
from harness.records.record import AgentRecord, RunLimits, RunRecord
from harness.runs.describing import describe_task
from harness.scoring.child import Requests
from harness.stages.grader import grade
from sandboxes.base import SandboxSpec
from sandboxes.registry import get_backend
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track
from tracks.core.base import OutputCheck

MODEL_CODE = """
import json, os
def load(folder):
    return json.load(open(os.path.join(folder, "weights.bin")))
def predict(model, question, scaled=True):
    if not scaled:
        return "<unk>"
    return model["words"][question.count("left")]
"""
CANDIDATES = {"sharp-net": True, "sharp-net-mini": True, "organ-net": False}


def make_task(root, cases=8):
    """Case ids are prefixes of each other from c1 and c10 on."""
    for number in range(1, cases + 1):
        public, private = root / "public" / f"c{number}", root / "private" / f"c{number}"
        public.mkdir(parents=True)
        private.mkdir(parents=True)
        Image.new("L", (8, 8), number).save(public / "scan.png")
        side = "left" if number % 2 else "right"
        question = {"question": f"Is there a {side} mass?", "images": ["scan.png"]}
        (public / "question.json").write_text(json.dumps(question))
        (private / "answer.json").write_text('{"answer": "yes"}')
    toml = 'id = "tiny"\ntrack = "vqa"\n'
    for name, fits in CANDIDATES.items():
        folder = root / "models" / name
        folder.mkdir(parents=True)
        (folder / "card.md").write_text(f"# {name}\nScale the input first.\n")
        (folder / "model.py").write_text(MODEL_CODE)
        (folder / "weights.bin").write_text('{"words": ["no", "yes"]}')
        toml += f'[[models]]\nname = "{name}"\nfits = {str(fits).lower()}\n'
    (root / "task.toml").write_text(toml)
    return load_task(root)


class InProcess:
    """The scoring child's own code, without the second that a child takes to start."""

    def __init__(self, task):
        self.child = Requests(task.root, ())

    def check(self, outputs):
        return {key: OutputCheck(**self.child.check(*where)) for key, where in outputs.items()}

    def describe(self, *where):
        try:
            return self.child.describe(*where)
        except ValueError:
            return {}


@dataclass
class Played:
    record: RunRecord
    events: list

    def grade(self):
        return grade(self.record, self.events)

    def without(self, *kinds):
        return Played(self.record, [e for e in self.events if not isinstance(e, kinds)])

    def having(self, **fields):
        return Played(self.record.model_copy(update=fields), self.events)


def python(code):
    return ("python", code)


def view(path):
    return ("view", path)


def play(task, folder, steps, *, submit=True, timeout=60, between=lambda: None):
    """Each step is bash, `python(code)` or `view(path)`."""
    track, events = get_track(task.spec.track), []
    record = RunRecord(
        id="run",
        started=datetime.now(UTC),
        task=describe_task(task, ""),
        tier="lite",
        agent=AgentRecord(name="script", design="script", scripted=True),
        limits=RunLimits(max_turns=99, max_time=999),
        sandbox="local",
    )
    folder.mkdir(parents=True, exist_ok=True)
    backend = get_backend("local")
    with staged(task, folder / "workspace", folder, None, False) as places:
        examiner = InProcess(task)
        spec = SandboxSpec(places=places, image=backend.ensure_image(None, lambda line: None))
        with Observer(places, record.task, folder, examiner) as observer:
            with backend(spec) as sandbox:
                for turn, step in enumerate([*steps, *[("submit", "")] * submit], 1):
                    call, result = _act(sandbox, turn, step, timeout)
                    seen = observer.collect(call, result)
                    events += [call, result, Observed(turn=turn, action=turn, observation=seen)]
                    between()
            events.append(Observed(observation=observer.collect(None, None)))
        cases = examiner.check(
            {c: (c, places.workspace, f"outputs/{c}/{track.output_file}") for c in task.case_ids}
        )
    shutil.rmtree(Path(folder, "workspace"))
    ending = RunEnded(status="submitted" if submit else "stopped")
    return Played(record, [*events, ending, Submission(cases=cases)])


def _act(sandbox, turn, step, timeout):
    kind, text = ("bash", step) if isinstance(step, str) else step
    stamp = {"turn": turn, "action": turn}
    if kind in ("view", "submit"):
        tool = "view_image" if kind == "view" else "submit_results"
        return ToolCall(**stamp, tool=tool, arguments={"path": text}), ToolResult(**stamp)
    done = sandbox.execute(kind, text, timeout, turn)
    fields = ("exit_code", "stdout", "stderr", "ended_by", "background", "busy")
    return (
        ToolCall(**stamp, tool="execute_code", arguments={"language": kind, "code": text}),
        ToolResult(**stamp, **{name: getattr(done, name) for name in fields}),
    )
