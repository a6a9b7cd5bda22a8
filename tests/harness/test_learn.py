"""`medstage learn`, with a scripted pupil and learner. `benchmarks/learning.py` does more."""

import json
from collections import Counter

import pytest

from harness.base.errors import UserError
from harness.batch import driver
from harness.batch.grid import read_grid
from harness.batch.worker import Worker
from harness.learning.batches import Batches
from harness.learning.course import read_course
from harness.learning.learn import Learning
from harness.learning.learner import _skill_in
from harness.records.events import ModelReply
from harness.runs import runner
from tests.sandboxes.support import ready
from tests.support.cli import medstage
from tests.support.learning import SECRET, both, course, skill, tasks_in
from tests.support.provider import Provider

HELPFUL, HARMFUL = skill("look-twice", "HELPFUL"), skill("look-twice", "HARMFUL")


def in_this_process(plan, folder):
    start = driver.prepare(plan, folder, "local", print)
    Worker(start).work(lambda: True)
    return start


def learn(grid, out=None):
    batches = Batches(read_course(read_grid(grid), grid), grid.parent / "runs", in_this_process)
    return Learning(batches, out or grid.parent / "out", print).run()


def test_it_keeps_what_helps_refuses_what_harms_and_pays_once(tmp_path, monkeypatch):
    ready("bubblewrap")
    script = both("I have no idea.", f"Here:\n```markdown\n{HELPFUL}```\nGood luck.", HARMFUL)
    calls, call = Counter(), runner.Tools.call

    def interrupted(tools, wanted):
        """After a reply is paid for, and before its command has run."""
        calls["made"] += 1
        if calls["made"] in (2, 3, 12):
            raise KeyboardInterrupt
        return call(tools, wanted)

    monkeypatch.setattr(runner.Tools, "call", interrupted)
    with Provider(script) as provider:
        grid = course(tmp_path, provider.settings(), provider.settings(), choose=6, salt="-")
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                learn(grid)
        learned, asked = learn(grid), len(provider.requests)
        assert learn(grid) == learned and len(provider.requests) == asked
    assert [one.outcome for one in learned.rounds] == ["unusable", "kept", "refused"]
    assert (tmp_path / "out/look-twice/SKILL.md").read_text() == HELPFUL
    assert learned.test.tasks == 3 and learned.test.mean > 0.2
    # Two batches to train on, three to choose by and two to test; three calls a run.
    assert asked == (2 * 1 + 3 * 6 + 2 * 3) * 3 + 3
    assert learned.cost_usd == pytest.approx(provider.cost, abs=1e-4)
    coached = [request for request in provider.requests if not request.tools]
    assert set().union(*map(tasks_in, coached)) == {"tasks"}
    assert SECRET not in json.dumps([request.body for request in coached])


def test_a_short_budget_stops_it_and_a_larger_one_resumes(tmp_path):
    ready("bubblewrap")
    with Provider(both(HELPFUL)) as provider:
        model = provider.settings(max_tokens=500, context_window=4000)
        top = {"max_cost": 0.02, "budget": 0.05}
        grid = course(tmp_path, model, model, top=top, test=1)
        with pytest.raises(UserError, match="budget"):
            learn(grid)
        assert 0 < provider.cost <= 0.05
        grid.write_text(grid.read_text().replace("0.05", "0.13"))
        learned = learn(grid)
    assert provider.cost <= 0.13 and learned.rounds[-1].outcome == "no budget"


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"choose": 4}, "fewer than 5"),
        ({"test": 0}, "both `tasks` and `test`"),
        ({"top": {"sandbox": "local"}}, "could reach the references"),
        ({"round": 2}, "`round` is not"),
    ],
)
def test_a_course_that_could_prove_nothing_is_refused(tmp_path, change, told):
    model = Provider([]).settings()
    with pytest.raises(UserError, match=told):
        learn(course(tmp_path, model, model, **change))


def test_a_demo_gives_each_set_its_own_draws_and_the_users_files_are_safe(tmp_path):
    grid = tmp_path / "grid.toml"
    learner = 'learner = {model = "openai/x", api_base = "http://127.0.0.1:1/v1"}'
    learning = f"[learn]\n{learner}\ntrain_draws = 1\nchoose_draws = 5\ntest_draws = 1"
    grid.write_text(f'tasks = "demo-vqa"\n[[agents]]\nname = "a"\n{learning}')
    read = read_course(read_grid(grid), grid)
    sets = [read.train(1), read.train(2), read.choose, read.test]
    assert len({name for names in sets for name in names}) == 8
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    with pytest.raises(UserError, match="did not write"):
        learn(grid, tmp_path / "mine")
    assert "--out" in medstage("learn", grid, status=2).stderr


@pytest.mark.parametrize(
    "text", [skill("../up", "x"), skill("a", "x" * 6000), "---\nname: a\n---\nNo description."]
)
def test_a_reply_that_is_no_skill_is_not_written(text):
    with pytest.raises(ValueError):
        _skill_in(ModelReply(model="m", text=text))
