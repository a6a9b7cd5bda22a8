"""A task with its own brief text and its own metric, and one whose plug-in lacks something."""

import hashlib
import json

import pytest
from PIL import Image

import medstage as api
from briefs import Terms, render_brief
from harness.base.hashing import task_version
from harness.base.settings import parse_settings
from harness.runs.preflight import get_ready
from harness.runs.rescore import rescore
from tests.harness.batch.support import Batch
from tests.support import runs
from tests.support.cli import medstage_json
from tests.support.tasks import ANSWER_ALL, tiny_task
from tracks.catalog.loading import load_task
from tracks.core.errors import TaskError
from tracks.vqa.track import Vqa

KEYS = """
[brief]
goal = "Find the {{ masses }}."
scoring = "A wrong answer earns a half."
[metric]
file = "metric.py"
"""
HALF = """
import json

def score(case, output):
    paths = output, case.private / "answer.json"
    given, wanted = (json.loads(path.read_text())["answer"] for path in paths)
    return {"score": 1 if given == wanted else 0.5, "letters": len(given)}
"""


def own_task(tmp_path, code=HALF, keys=KEYS):
    root = tiny_task(tmp_path / "task", toml=keys)
    (root / "metric.py").write_text(code)
    return root, hashlib.sha256(code.encode()).hexdigest()[:32]


def submit(folder, *answers):
    for number, answer in enumerate(answers):
        (folder / f"q{number}").mkdir(parents=True)
        (folder / f"q{number}/answer.json").write_text(json.dumps({"answer": answer}))
    return folder


@pytest.mark.parametrize(("more", "expected"), [("", 2 / 4), ("task_score = false", 1 / 4)])
def test_the_metric_is_averaged_over_all_cases(tmp_path, more, expected):
    root, digest = own_task(tmp_path, keys=KEYS + more)
    scored = api.score(root, submit(tmp_path / "out", "yes", "no", "no"), trust_code=digest)
    assert scored.task_score == expected
    assert (scored.metrics["own_score"], scored.metrics["accuracy"]) == (2 / 4, 1 / 4)
    assert scored.metrics["own_letters"] == pytest.approx(7 / 3)


def test_nothing_runs_without_consent_to_this_very_code(tmp_path):
    root, digest = own_task(tmp_path)
    version = task_version(load_task(root))
    with pytest.raises(TaskError, match=f"--trust-code {digest}"):
        api.run(root, agent="noop", sandbox="local", runs=tmp_path / "runs")
    (root / "metric.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{HALF}")
    with pytest.raises(TaskError, match="may have changed"):
        api.score(root, submit(tmp_path / "out", "yes"), trust_code=digest)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "task"]
    assert task_version(load_task(root)) != version


def test_a_run_is_scored_by_it_and_its_folder_gives_no_consent(tmp_path):
    root, digest = own_task(tmp_path)
    result = runs.run(tmp_path, root, runs.Commands([ANSWER_ALL]), trust_code=digest)
    assert (result.scores.task, result.metrics["track_score"]) == (3.5 / 4, 3 / 4)
    folder = tmp_path / result.run_dir
    with pytest.raises(TaskError, match="--trust-code"):
        rescore(folder)
    assert rescore(folder, trusted=[digest]).after.scores.task == 3.5 / 4


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def score(case, output):\n    return 1 / 0", "line 2 failed on q0: ZeroDivisionError"),
        ("def score(case, output):\n    return 85", "between 0 and 1, not 85"),
        ("score = 1", "has no function"),
    ],
    ids=["raises", "percent", "absent"],
)
def test_a_broken_metric_is_refused_before_the_run(tmp_path, code, told):
    root, digest = own_task(tmp_path, code)
    with pytest.raises(TaskError, match=told):
        get_ready(parse_settings({"task": str(root), "trust_code": digest}))


@pytest.mark.parametrize("shown", [False, True])
def test_the_brief_has_the_authors_text_and_the_code_only_if_shown(tmp_path, shown):
    root, _ = own_task(tmp_path, keys=KEYS + "shown = true" * shown)
    brief = render_brief(load_task(root), "lite", Terms(5, 60))
    assert "Find the {{ masses }}." in brief
    assert "A wrong answer earns a half." in brief
    assert "share of questions" not in brief
    assert ("def score" in brief) == shown


def test_the_agent_is_not_led_to_the_metric(tmp_path):
    root, _ = own_task(tmp_path)
    (root / "public/q0/notes.py").symlink_to(root / "metric.py")
    with pytest.raises(TaskError, match="links to the metric"):
        load_task(root)


def test_prepare_copies_the_metric_and_tries_it(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("L", (8, 8)).save(tmp_path / "in/a.png")
    (tmp_path / "in/t.csv").write_text("image,question,answer\na.png,Which?,liver\n")
    (tmp_path / "own.toml").write_text(KEYS)
    (tmp_path / "metric.py").write_text(HALF)
    digest = hashlib.sha256(HALF.encode()).hexdigest()[:32]
    asked = ("--track", "vqa", "--layout", "table", "--source", "in", "--out", "t")
    done = medstage_json(
        "prepare", "own", *asked, "--keys", "own.toml", "--trust-code", digest, cwd=tmp_path
    )
    assert "By the task's own metric the references score 1.000." in done["notes"]
    assert (tmp_path / "t/metric.py").read_text() == HALF


def test_a_grid_gives_consent_by_a_key(tmp_path):
    batch = Batch(tmp_path, KEYS)
    (batch.task / "metric.py").write_text(HALF)
    with pytest.raises(TaskError, match="trust_code") as raised:
        batch.write().plan()
    assert len(batch.write(trust_code=str(raised.value).split('"')[1]).ids()) == 1


def test_an_absent_plug_in_is_named(tmp_path):
    (tmp_path / "task.toml").write_text('id = "x"\ntrack = "ecg"\nplug_in = "medstage-ecg"')
    with pytest.raises(TaskError, match="'medstage-ecg', which is not installed"):
        load_task(tmp_path)


@pytest.mark.parametrize("asked", [{}, {"agent": {"agent": "noop"}, "start_at": "inference"}])
def test_a_track_without_controls_says_so_before_the_run(tmp_path, monkeypatch, asked):
    monkeypatch.setattr(Vqa, "folder", tmp_path)
    with pytest.raises(api.UserError, match="has no controls"):
        get_ready(parse_settings({"task": str(tiny_task(tmp_path / "task")), **asked}))
