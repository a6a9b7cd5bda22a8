"""The environment for reinforcement learning, and the draws that it plays."""

import asyncio
import os
import time
from pathlib import Path

import pytest

import medstage
from harness.base.errors import InfraError
from harness.base.hashing import inputs_hash, task_version
from harness.machine.staging import scratch_dir
from harness.scoring import Scorer
from tests.support.runs import run
from tests.support.tasks import ANSWER_ALL
from tracks.catalog.finding import find_task

GUESS = ANSWER_ALL.replace("yes", "no")
PLAN = "Model: birch\nInput: each case. Method: birch. Output: answer.json. Check: a pilot."
STAGED = [
    f"mkdir plan; echo '{PLAN}' > plan/plan.md",
    "cat $DATA_DIR/case_001/question.json",
    "cat $MODELS_DIR/birch/* $DATA_DIR/case_001/* > /dev/null; mkdir -p outputs/case_001; "
    """echo '{"answer": "no"}' > outputs/case_001/answer.json""",
    "cat outputs/case_001/answer.json",
    "cat $MODELS_DIR/birch/* $DATA_DIR/*/* > /dev/null" + GUESS,
    "cat outputs/*/answer.json",
]


def environment(task="demo-vqa", **settings):
    return medstage.Environment(task, **{"sandbox": "local", **settings})


def bash(env, code):
    return env.step("execute_code", {"language": "bash", "code": code})


def play(env, steps, seed=0, **settings):
    env.reset(seed, **settings)
    assert [bash(env, code).reward for code in steps] == [0] * len(steps)
    return env.step("submit_results")


def test_staged_checks_raise_the_stage_scores_and_not_the_default_reward():
    env = environment()
    plain, staged = play(env, [GUESS]), play(env, STAGED)
    assert (plain.scores.s3, staged.scores.s3) == (0, 1)
    assert staged.scores.agentic > plain.scores.agentic + 0.5
    assert 0 < plain.reward == staged.reward == staged.scores.task
    assert play(environment(reward="s3"), STAGED).reward == 1


def test_each_seed_and_split_has_cases_of_its_own(tmp_path):
    def cases(seed, **settings):
        env.reset(seed, **settings)
        return bash(env, "cat $DATA_DIR/*/* | md5sum").text

    with environment(scratch=tmp_path) as env:
        seen = [cases(0), cases(1), cases(0, split="eval"), cases(1, split="eval")]
        assert len(set(seen)) == 4 and cases(1) == seen[1]
    assert not list(scratch_dir(tmp_path).glob("episode-*"))
    demo, draw = find_task("demo-vqa"), find_task("demo-vqa-eval-0")
    assert draw.case_ids == demo.case_ids and inputs_hash(draw) != inputs_hash(demo)


def test_a_kept_run_can_be_forked_and_a_stage_can_be_started_at(tmp_path):
    env = environment(runs=tmp_path)
    first = play(env, [GUESS, "rm -r outputs"], seed=3)
    parent = env.result
    assert (parent.task, first.reward) == ("demo-vqa-train-3", 0)
    assert parent.task_version == task_version(find_task("demo-vqa-train-3"))
    assert play(env, [], seed=9, fork={"run": parent.run_dir, "at": 2}).reward > 0
    last = play(env, ["python driver.py run"], start_at="inference")
    assert last.reward > 0.8 and (last.scores.s3, last.scores.s4) == (None, 1)


def test_a_spoiled_episode_has_no_reward(tiny, monkeypatch):
    def failing(*arguments):
        raise InfraError("The disk broke.")

    env = environment(tiny)
    with monkeypatch.context() as patch:
        patch.setattr("sandboxes.served.ServedSandbox.execute", failing)
        env.reset()
        assert (bash(env, "ls").done, env.finish().reward) == (True, None)
    monkeypatch.setattr(Scorer, "score", failing)
    assert play(env, [ANSWER_ALL]).reward is None and env.finish().scores is None


def test_the_trainers_time_is_not_the_agents(tiny):
    env = environment(tiny, max_time=1000)
    env.reset()
    bash(env, ANSWER_ALL)
    worked = env._episode._meter.seconds
    time.sleep(0.05)
    assert env.finish().reward == 0.75 and env.result.usage.seconds == round(worked, 3)


def test_mistakes_are_refused_at_once(tiny):
    for settings in ({"reward": "dice"}, {"split": "test"}, {"split": "eval"}, {"max_turn": 1}):
        with pytest.raises(medstage.UserError):
            environment(tiny, **settings)


def test_the_adapter_keeps_each_rollouts_calls_in_order(tiny):
    async def act(rollout):
        slow, fast = f"sleep 0.2; {ANSWER_ALL}", "ls outputs"
        calls = [rollout.execute_code("bash", code) for code in (slow, fast)]
        return await asyncio.gather(*calls, rollout.view_image("/data/q0/scan.png"))

    factory, logged = medstage.TrlEnvironment(tiny, sandbox="local", vision=True), {}
    busy, idle = factory(), factory()
    for rollout in (busy, idle):
        assert "# Your task" in rollout.reset(seed=1, prompt=[], probe=None)
    _, listed, shown = asyncio.run(act(busy))
    assert "q3" in listed and shown[1]["type"] == "image"
    assert factory.reward([busy, idle], logged.__setitem__, completions=[]) == [0.75, 0]
    assert (logged["medstage/task"], logged["medstage/spoiled"]) == (0.375, 0)


def test_scoring_goes_on_when_the_process_that_forks_its_children_is_killed(tiny, tmp_path):
    with Scorer(find_task(str(tiny))) as scorer:
        stat = Path(f"/proc/{scorer._workers[0]._child.pid}/stat").read_text()
        os.kill(int(stat.rpartition(")")[2].split()[1]), 9)
        assert scorer.score(tmp_path, "").task_score == 0
    assert run(tmp_path, tiny, "noop").scores.task == 0
