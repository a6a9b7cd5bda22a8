"""Grids, their cells, and what a cell's id covers."""

import json
from pathlib import Path

import pytest

from harness.base.errors import UserError
from harness.batch.folder import BatchFolder
from harness.batch.grid import read_grid
from harness.batch.plan import make_plan
from harness.batch.start import SECRETS_VARIABLE, join_start, new_start
from tests.harness.batch.support import NOOP, Batch
from tests.support.needs import ROOT
from tests.support.provider import PRICES
from tracks.core.errors import TaskError

MODEL = {"name": "m", "model": "openai/x", "api_base": "http://127.0.0.1:9/v1", **PRICES}
OWN_AGENT = "from medstage import Agent\nclass A(Agent):\n  def solve(self, run): pass\n"


def test_cells_are_the_product_with_clean_and_plain_runs_added(batch):
    agents = NOOP, {"name": "b"}
    keys = {"tiers": ["lite", "standard"], "repeats": 3, "start_at": ["validate", "plan"]}
    plan = batch.write(*agents, tasks=["task", "demo-report"], probes=["inverted"], **keys).plan()
    variants = {(cell.task, cell.probe) for cell in plan.cells}
    assert variants == {("tiny", None), ("demo-report", None), ("demo-report", "inverted")}
    assert {cell.start_at for cell in plan.cells} == {None, "validate"}
    assert (
        len({c.id for c in plan.cells}) == len({c.folder for c in plan.cells}) == 3 * 2 * 2 * 2 * 3
    )
    assert [cell.repeat for cell in plan.cells] == [1] * 24 + [2] * 24 + [3] * 24
    assert {(c.repeat, plan.settings(c).seed) for c in plan.cells} == {(1, 0), (2, 1), (3, 2)}


@pytest.mark.parametrize(
    ("agent", "keys"),
    [
        ({"api_base": "http://user:word@127.0.0.2:8/v1", "api_key_env": "HOME"}, {}),
        ({"max_wait": 5, "request_timeout": 5, "agent": "react"}, {}),
        ({}, {"slurm": {"partition": "gpu", "setup": ["module load x"]}, "max_attempts": 9}),
        ({}, {"scratch": "/x", "prune": "2m", "max_calls": {"openai": 2}, "budget": 9}),
        ({"roles": {"agent": {"api_base": "http://127.0.0.3/v1"}}}, {"seed": 0}),
    ],
)
def test_the_id_ignores_how_and_where(batch, agent, keys):
    before = batch.write(MODEL, max_cost=1).ids()
    assert batch.write(MODEL | agent, max_cost=1, **keys).ids() == before


def test_the_id_covers_whatever_can_change_a_result(batch):
    agents = [{"model": "openai/y"}, {"temperature": 0}, {"extra_brief": "x"}, {"agent": "team"}]
    agents += [{"tool_calls": False}, {"input_price": 1}, {"roles": {"agent": {"max_tokens": 9}}}]
    keys = [{"max_turns": 9}, {"max_time": 9}, {"max_cost": 9}, {"seed": 9}, {"gpus": 0}]
    keys += [{"memory": "1g"}, {"network": "open"}, {"tiers": "standard"}, {"model_cache": "."}]
    ids = batch.write(MODEL).ids()
    ids += [batch.write(MODEL | agent).ids()[0] for agent in agents]
    ids += [batch.write(MODEL, **own).ids()[0] for own in keys]
    (batch.task / "private/q0/answer.json").write_text('{"answer": "maybe"}')
    ids += batch.write(MODEL).ids()
    assert len(set(ids)) == len(ids) == 18


def test_paths_start_at_the_grid_and_only_their_content_counts(tmp_path):
    ids = []
    for place, comment in (("here", ""), ("there", ""), ("edited", "# 2")):
        batch = Batch(tmp_path / place)
        (batch.root / "own.py").write_text(OWN_AGENT + comment)
        ids += batch.write({"name": "own", "agent": "own.py:A"}, scratch="s", image="i.sif").ids()
    assert ids[0] == ids[1] != ids[2]
    shared = batch.plan().grid.shared
    assert (shared.scratch, shared.image) == (batch.root / "s", str(batch.root / "i.sif"))
    assert batch.write(scratch="$TMPDIR/x").plan().grid.shared.scratch == Path("$TMPDIR/x")


def test_a_grid_as_windows_saves_it_has_the_same_cells(batch):
    ids = batch.write(max_turns=5).ids()
    text = 'Tasks = "task"\r\nTiers = ["Lite"]\r\nMax-Turns = 5\r\n[[Agents]]\r\nName = "noop "\r\n'
    batch.grid.write_bytes((text + 'agent = "NoOp"').encode("utf-16"))
    assert batch.ids() == ids


@pytest.mark.parametrize(
    ("agents", "keys", "words"),
    [
        ([{"agent": "noop"}], {}, "agent 1 has no `name`"),
        ([NOOP, NOOP | {"name": "Noop"}], {}, "two agents are named"),
        ([NOOP | {"repeats": 3}], {}, "Move `repeats` above"),
        ([NOOP], {"slurm": {"budget": 3}}, "move `budget` above"),
        ([NOOP], {"tier": "lite"}, "Write `tiers`"),
        ([NOOP], {"repeat": 2}, "`repeat` is not a known key"),
        ([NOOP], {"sandbox": "docker."}, "Unknown sandbox"),
        ([NOOP], {"repeats": True}, "`repeats`"),
        ([NOOP], {"max_turns": 0}, "`max_turns`: "),
        ([NOOP], {"tiers": ["lite", "LITE"]}, "listed twice"),
        ([NOOP], {"tasks": ["task", "./task"]}, "Two tasks have the id tiny"),
        ([NOOP], {"probes": ["flipped-axis"]}, "No task has the probe"),
        ([NOOP], {"repeats": 50_000, "tiers": ["lite", "standard"]}, "100,000 cells"),
        ([NOOP | {"agent": "gone.py:A"}], {}, "starts at the grid's folder"),
        ([MODEL], {"budget": 5}, "needs `max_cost`"),
        ([MODEL], {"max_calls": {"opnai": 2}}, "no agent calls"),
        ([{"name": "m", "model": "ollama/x"}], {"max_cost": 1}, "price of ollama/x is unknown"),
        ([NOOP], {"slurm": {"array": "0-9"}}, "sets `array` itself"),
        ([NOOP], {"slurm": {"comment": "a\nb"}}, "one-line value"),
        ([NOOP], {"slurm": {"setup": ["export OPENAI_API_KEY=sk-1"]}}, "holds a key"),
    ],
)
def test_a_mistake_is_named_with_its_file(batch, agents, keys, words):
    with pytest.raises(UserError, match=words) as caught:
        batch.write(*agents, **keys).plan()
    assert str(batch.grid) in str(caught.value)


def test_broken_toml_names_its_line(batch):
    batch.grid.write_text('tasks = ["task"]\nrepeats = three\n')
    with pytest.raises(TaskError, match="line 2"):
        batch.plan()


def test_slurm_options_are_derived_unless_given(batch):
    def options(**slurm):
        return batch.write(slurm=slurm).plan().grid.slurm.for_job(95, 2, 1000, 0)

    assert options() == {"time": 95, "requeue": True, "gpus-per-node": 2, "mem": "1000M"}
    own = options(gres="gpu:a100:2", mem_per_cpu="4G", time="3:00:00", requeue=False)
    assert own == {"gres": "gpu:a100:2", "mem-per-cpu": "4G", "time": "3:00:00"}


def test_workers_get_the_same_plan_and_the_folder_no_credentials(batch, monkeypatch):
    monkeypatch.setenv(SECRETS_VARIABLE, "")
    addressed = MODEL | {"api_base": "http://u:hush-1@127.0.0.1:9/v1?key=hush-2"}
    program = {"name": "p", "command": "true", "env": {"ANY": "hush-3"}}
    plan = batch.write(addressed, program, slurm={"qos": "low"}, repeats=2).plan()
    start = new_start(BatchFolder(batch.runs), plan, {})
    joined = join_start(start.path).plan
    assert (joined.grid, joined.cells) == (plan.grid, plan.cells)
    assert batch.files_holding("hush") == []


def test_a_dry_run_bounds_the_cost_and_needs_no_key(tmp_path):
    batch = Batch(tmp_path, '[sandbox]\nhosts = ["weights.test"]')
    sized = {"context_window": 100_000, "max_tokens": 5000, "api_key_env": "NOT_SET"}
    addressed = MODEL | sized | {"api_base": "http://u:hush@127.0.0.1:9/v1"}
    done = batch.write(NOOP, addressed, repeats=4, max_cost=2).run("--dry-run", "--json")
    estimate = json.loads(done.stdout)
    # $2, and a last call: 100,000 tokens written to the cache at $2.50, and 5,000 at $10.
    assert (estimate["to_run"], estimate["max_cost_usd"]) == (8, pytest.approx(4 * 2.3))
    (flow,) = estimate["data"]
    assert flow["model_hosts"] == {"127.0.0.1:9": ["m"]}
    assert (flow["network"], flow["sandbox_hosts"]) == ("allowlist", ["weights.test"])
    assert "hush" not in done.stdout and not batch.runs.exists()


def test_a_restricted_task_is_refused_to_an_unlisted_host(tmp_path):
    batch = Batch(tmp_path, 'restricted = true\nendpoints = ["http://127.0.0.1:9"]')
    assert len(batch.write(MODEL, sandbox="auto").ids()) == 1
    other = MODEL | {"api_base": "http://127.0.0.1:10/v1"}
    judge = {key: value for key, value in other.items() if key != "name"}
    for agent, keys in ((other, {}), (NOOP, {"judge": judge}), (MODEL, {"network": "open"})):
        with pytest.raises(UserError, match="restricted"):
            batch.write(agent, sandbox="auto", **keys).plan()


def test_the_examples_are_valid():
    example = ROOT / "examples/grid.toml"
    plan = make_plan(read_grid(example), example)
    assert len(plan.cells) == 20 and not any(agent.spends for agent in plan.agents.values())
    assert read_grid(ROOT / "examples/cluster.toml").slurm.options["partition"] == "gpu"
