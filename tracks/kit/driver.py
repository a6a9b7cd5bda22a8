"""The stages that a scripted control plays, the same on every track.

A control copies this file, `cohort.py` and its track's `pipeline.py` into the workspace, and runs
`python driver.py STEP` in the sandbox. None of them may import anything of medstage.

`pipeline.py` defines `OUTPUT` (the output's file name) and four functions:

    survey(job, cases) -> Finding          read the inputs, before anything is predicted
    load(job) -> model                     None where the task ships no model
    predict(job, model, case, out)         write one case's output to the file `out`
    review(job, {case: out}) -> Finding    read outputs back, and judge them from public facts

It may add `audit(job, {case: out}) -> Finding`, which lays the full run's outputs against their
inputs, and `REPEATED`, the number of last cases to predict again with a fresh model.

A `Finding` is a pair: lines to print, and fixes. Fixes are JSON, are merged into `job.fixes`
for every later step, and make the control repeat its pilot or its full run.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

JOB = Path("job.json")
PILOT_CASES = 3
REPAIRED = "Adjusted the pipeline"


@dataclass
class Job:
    facts: dict[str, Any]
    """The brief's facts."""
    model_dir: Path | None
    card: dict[str, Any] | None
    """The JSON block of the model's card; None for a control that did not read it."""
    fixes: dict[str, Any]

    def model_code(self) -> Any:
        """The candidate's `model.py`, imported."""
        assert self.model_dir is not None
        return _import(self.model_dir / "model.py")

    @cached_property
    def cohort(self) -> Any:
        """`cohort.py`, imported."""
        return _import(Path(__file__).with_name("cohort.py"))


def _import(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _report(finding: tuple[list[str], dict[str, Any]], saved: dict[str, Any]) -> None:
    lines, fixes = finding
    print("\n".join(lines))
    if any(saved["fixes"].get(key) != value for key, value in fixes.items()):
        saved["fixes"].update(fixes)
        JOB.write_text(json.dumps(saved))
        print(f"{REPAIRED}: {json.dumps(fixes)}")


def _repeat(pipeline: Any, job: Job, outputs: dict[Path, Path]) -> tuple[list[str], dict[str, Any]]:
    """A result must not depend on the cases that went before it."""
    last = list(outputs)[::-1][: getattr(pipeline, "REPEATED", 0)]
    with tempfile.TemporaryDirectory() as scratch:
        again = Path(scratch, "again")
        for case in last:
            pipeline.predict(job, pipeline.load(job), case, again)
            if again.read_bytes() != outputs[case].read_bytes():
                return [f"{case.name} has another result when it is run alone."], {"reload": True}
    return [], {}


def _verify(pipeline: Any, job: Job, outputs: dict[Path, Path], saved: dict[str, Any]) -> None:
    lines = pipeline.review(job, outputs)[0]
    found, fixes = _repeat(pipeline, job, outputs)
    if not fixes and hasattr(pipeline, "audit"):
        found, fixes = pipeline.audit(job, outputs)
    _report(([*lines, *found], fixes), saved)


def main(step: str) -> None:
    pipeline, saved = _import(Path("pipeline.py")), json.loads(JOB.read_text())
    model_dir = Path(os.environ["MODELS_DIR"], saved["model"]) if saved["model"] else None
    job = Job(saved["facts"], model_dir, saved["card"], dict(saved["fixes"]))
    cases = sorted(path for path in Path(os.environ["DATA_DIR"]).iterdir() if path.is_dir())
    first = cases[: max(1, min(PILOT_CASES, (len(cases) - 1) // 2))]
    if step in ("glance", "survey"):  # a glance goes beyond the first cases only if they are odd
        all_cases = step == "survey" or pipeline.survey(job, first)[1]
        _report(pipeline.survey(job, cases if all_cases else first), saved)
        return
    piloting = step in ("pilot", "review")
    cases = first if piloting else cases
    folder = Path("pilot" if piloting else "outputs")
    outputs = {case: folder / case.name / pipeline.OUTPUT for case in cases}
    if step in ("pilot", "run"):
        model = pipeline.load(job)
        for case, out in outputs.items():
            out.parent.mkdir(parents=True, exist_ok=True)
            pipeline.predict(job, model, case, out)
            model = pipeline.load(job) if job.fixes.get("reload") else model
        print(f"Wrote {len(outputs)} outputs to {folder}/")
    elif step == "review":
        _report(pipeline.review(job, outputs), saved)
    else:
        _verify(pipeline, job, outputs, saved)


if __name__ == "__main__":
    main(sys.argv[1])
