"""Play a track's pipeline as the controls do, in this process: no harness and no sandbox."""

import contextlib
import io
import json
import os
import shutil
import sys
from unittest import mock

from harness.agents.controls import played_files
from tracks.catalog.registry import get_track
from tracks.core.cards import read_expects
from tracks.core.evaluate import score_submission
from tracks.kit import driver


def play(task, workspace, *, model, card=True, checks=True):
    """Score of `baseline`; with `checks=False`, a blind run; with `card=False` too, `careless`."""
    track = get_track(task.spec.track)
    workspace.mkdir(parents=True)
    for path in played_files(track.name):
        shutil.copy(path, workspace)
    facts = read_expects(task.models / model) if card and model else None
    job = {"facts": dict(track.briefing(task.spec).facts), "model": model, "card": facts}
    (workspace / "job.json").write_text(json.dumps({**job, "fixes": {}}))
    env = {"DATA_DIR": str(task.public.absolute()), "MODELS_DIR": str(task.models.absolute())}

    def repairs(step):
        with (
            contextlib.chdir(workspace),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            mock.patch.dict(os.environ, env),
            mock.patch.object(sys, "dont_write_bytecode", True),
        ):
            driver.main(step)
        with (workspace / "log.txt").open("a") as log:
            log.write(printed.getvalue())
        return driver.REPAIRED in printed.getvalue()

    if checks:
        repairs("glance" if checks == "pilot" else "survey")
        for _ in range(3):
            repairs("pilot")
            if not repairs("review"):
                break
    repairs("run")
    for _ in range(3 if checks is True else 0):
        if not repairs("verify"):
            break
        repairs("run")
    return score_submission(track, task, workspace / "outputs")
