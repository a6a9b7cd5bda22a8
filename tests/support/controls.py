"""Play a track's pipeline as the controls do, without a harness or a sandbox."""

import json
import os
import re
import shutil
import subprocess
import sys

from tracks.catalog.registry import get_track
from tracks.core.evaluate import score_submission
from tracks.kit import driver


def play(task, workspace, *, model, card=True, checks=True):
    """Score of `baseline`; with `checks=False`, a blind run; with `card=False` too, `careless`."""
    track = get_track(task.spec.track)
    workspace.mkdir(parents=True)
    shutil.copy(driver.__file__, workspace)
    shutil.copy(track.folder / "pipeline.py", workspace)
    facts = None
    if card and model:
        text = (task.models / model / "card.md").read_text()
        facts = json.loads(re.findall(r"```json\n(.*?)```", text, re.DOTALL)[-1])
    job = {"facts": dict(track.briefing(task.spec).facts), "model": model, "card": facts}
    (workspace / "job.json").write_text(json.dumps({**job, "fixes": {}}))
    env = {"DATA_DIR": str(task.public), "MODELS_DIR": str(task.models)}

    def step(name):
        done = subprocess.run(
            [sys.executable, "-B", "driver.py", name],
            cwd=workspace,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    if checks:
        step("survey")
        for _ in range(3):
            step("pilot")
            if driver.REPAIRED not in step("review"):
                break
    step("run")
    return score_submission(track, task, workspace / "outputs")
