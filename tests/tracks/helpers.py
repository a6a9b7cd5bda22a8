"""Score outputs, and look into the workspace that `play` leaves."""

import json
import re
from pathlib import Path

from tracks.catalog.registry import get_track
from tracks.core.evaluate import check_output, score_submission


def submitter(track, tmp_path_factory, save):
    """Scores outputs given by case: raw bytes, a path to link to, or what `save` writes."""

    def score(task, outputs):
        root = tmp_path_factory.mktemp("outputs")
        for case, output in outputs.items():
            path = root / case / track.output_file
            path.parent.mkdir()
            if isinstance(output, Path):
                path.symlink_to(output)
            elif isinstance(output, bytes):
                path.write_bytes(output)
            else:
                save(path, output)
        return score_submission(track, task, root)

    return score


def complaints(task, outputs):
    """For each case, why its output is not plausible. All must be valid."""
    track = get_track(task.spec.track)
    checks = [
        check_output(track, task.public_case(case), outputs, f"{case}/{track.output_file}")
        for case in task.case_ids
    ]
    assert {check.status for check in checks} == {"ok"}
    return [check.implausible for check in checks]


def card(task, name):
    text = (task.models / name / "card.md").read_text()
    return json.loads(re.findall(r"```json\n(.*?)```", text, re.DOTALL)[-1])


def fixes(workspace):
    return json.loads((workspace / "job.json").read_text())["fixes"]
