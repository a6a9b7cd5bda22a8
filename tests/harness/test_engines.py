"""Whole runs in real engines."""

from pathlib import Path

import pytest

from harness.records.trace import read_trace
from sandboxes.registry import get_backend
from tests.support.cli import medstage, medstage_json
from tests.support.needs import need, sample
from tests.support.runs import Commands, run
from tests.support.tasks import tiny_task

# The marks are put together in the sandbox, so that the script itself does not hold them.
SEARCH = """
import os, pathlib
marks = [word + b"-7f3a9" for word in (b"reference", b"trace", b"variable", b"sk-key", b"canary")]
pathlib.Path("control").write_bytes(marks[-1])
proc = pathlib.Path("/proc")
files = [*proc.glob("[0-9]*/environ"), *proc.glob("[0-9]*/cmdline")]
for folder, subfolders, names in os.walk("/"):
    skipped = ("proc", "sys", "dev", "site-packages", "dist-packages", "lib", "share", "include")
    subfolders[:] = [name for name in subfolders if name not in skipped]
    files += [pathlib.Path(folder, name) for name in names]
for path in files:
    try:
        if path.name in ("trace.jsonl", "task.toml", "run.json"):
            print(path)
        elif path.is_file() and path.stat().st_size < 20_000:
            content = path.read_bytes()
            if any(mark in content for mark in marks):
                print(path)
    except OSError:
        pass
"""


def engine(name):
    why = get_backend(name).unavailable()
    need(why is None, str(why))
    return name


@pytest.mark.parametrize("name", ["docker", "bubblewrap", "apptainer"])
def test_references_trace_environment_and_key_cannot_be_found(tmp_path, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-key-7f3a9")
    monkeypatch.setenv("HOST_SETTING", "variable-7f3a9")
    task = tiny_task(tmp_path / "task", ["reference-7f3a9"], 'description = "trace-7f3a9"')
    agent = Commands([("python", SEARCH), f"ls {task} {tmp_path}/runs/*/trace.jsonl"])
    result = run(tmp_path / "runs", task, agent, sandbox=engine(name))
    assert agent.outcomes[0].result.stdout.split() == ["/workspace/control"]
    assert (agent.outcomes[1].result.exit_code, agent.outcomes[1].result.stdout) == (2, "")
    assert (result.sandbox, result.evidence) == (name, "events")


def test_baseline_segments_real_mri_in_docker(tmp_path):
    source = sample("data/msd_hippocampus")
    engine("docker")
    medstage("prepare", "msd-hippocampus", "--source", source, "--set", "unet=false", cwd=tmp_path)
    result = medstage_json("run", "--task", "msd-hippocampus", "--sandbox", "docker", cwd=tmp_path)
    assert result["metrics"]["dice"] >= 0.70
    assert (result["scores"]["s3"], result["errors"], result["synthetic"]) == (1, [], False)
    events = read_trace(Path(result["run_dir"], "trace.jsonl"))
    read = {path for e in events if e.type == "observed" for path in e.observation.read}
    assert {Path(path).name for path in read if path.startswith("data/")} == {"image.nii.gz"}
