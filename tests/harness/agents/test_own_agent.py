"""A user's agent in Python."""

import pytest

from harness.agents.registry import make_agent
from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from harness.records.trace import read_trace
from medstage import load_runs
from tests.support.cli import medstage
from tests.support.model_runs import play
from tests.support.needs import ROOT
from tests.support.provider import bash
from tests.support.runs import run
from tests.support.tasks import ANSWER_ALL

EXAMPLE = ROOT / "examples" / "own_agent.py"
HEAD = "from medstage import Agent\nclass Mine(Agent):\n"


def saved(folder, text):
    (folder / "mine.py").write_text(text, encoding="utf-8")
    return f"{folder}/mine.py:Mine"


def test_the_example_is_short_and_works(tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    script = [bash("false"), bash(ANSWER_ALL), "Done."]
    played = play(tmp_path, script, {"agent": f"{EXAMPLE}:Careful"})
    result = played.result
    assert (result.status, result.scores.task, result.outside_sandbox) == ("submitted", 0.75, True)
    assert "Name the cause" in played.sent(1)[-1]["content"]
    assert result.usage.cost_usd == pytest.approx(played.provider.cost)


def test_an_exception_ends_the_run_with_its_traceback_and_what_exists_is_scored(tiny, tmp_path):
    (tmp_path / "beside_mine.py").write_text(f"CODE = {ANSWER_ALL!r}")
    body = "  def solve(self, run):\r\n    run.execute_code('bash', CODE)\r\n    1 / 0\r\n"
    agent = saved(tmp_path, f"\ufefffrom beside_mine import CODE\n{HEAD}{body}")
    result = run(tmp_path / "runs", tiny, agent)
    assert (result.status, result.scores.task, result.usage.cost_usd) == ("agent_error", 0.75, None)
    (trace,) = tmp_path.glob("runs/*/trace.jsonl")
    (ending,) = [event for event in read_trace(trace) if event.type == "run_ended"]
    assert 'mine.py", line 6' in ending.traceback and "ZeroDivisionError" in ending.traceback


def test_an_outage_is_not_the_fault_of_an_agent_that_catches_everything(tmp_path):
    body = (
        "  def solve(self, run):\n    try:\n      run.chat().ask()\n"
        "    except BaseException:\n      raise ValueError\n"
    )
    assert play(tmp_path, [], {"agent": saved(tmp_path, HEAD + body)}).result.scores is None


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("def (", r"SyntaxError.*line 1"),
        ("\nimport absent_module", r"absent_module.*mine\.py, line 2"),
        ("raise SystemExit(1)", "SystemExit"),
        ("", "has no class 'Mine'"),
        ("class Mine: pass", "subclass of medstage.Agent"),
        (HEAD + "  pass", "solve"),
        (HEAD + "  async def solve(self, run): pass", "plain method"),
    ],
)
def test_a_file_that_cannot_work_gets_one_line(text, told, tmp_path):
    with pytest.raises(UserError, match=told):
        make_agent(AgentSettings(agent=saved(tmp_path, text)))


@pytest.mark.parametrize(
    ("name", "told"),
    [("absent.py:Mine", "does not exist"), (str(EXAMPLE), ":CLASS"), ("reakt", "react, plan-ex")],
)
def test_a_wrong_name_gets_the_remedy(name, told):
    with pytest.raises(UserError, match=told):
        make_agent(AgentSettings(agent=name))


def test_another_package_adds_an_agent_by_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "lab_agents.py").write_text(HEAD + "  def solve(self, run): pass")
    info = tmp_path / "lab-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[medstage.agents]\nlab = lab_agents:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(make_agent(AgentSettings(agent="Lab"))).__name__ == "Mine"


def test_a_batch_goes_on_after_an_agent_that_raises(tiny, tmp_path):
    agent = saved(tmp_path, HEAD + "  def solve(self, run): raise KeyError('mine')")
    (tmp_path / "grid.toml").write_text(
        f'tasks = ["{tiny}"]\ntiers = ["lite"]\nrepeats = 1\nsandbox = "local"\n'
        f'[[agents]]\nname = "mine"\nagent = "{agent}"\n[[agents]]\nname = "noop"\nagent = "noop"\n'
    )
    medstage("batch", tmp_path / "grid.toml", "--runs", tmp_path / "runs", "--jobs", 1)
    statuses = {result.name: result.status for result in load_runs(tmp_path / "runs")}
    assert statuses == {"mine": "agent_error", "noop": "submitted"}
