"""Each design against a scripted provider. The scripts show the plumbing, and nothing of models."""

import pytest

from harness.agents.plan_execute import split_steps
from tests.support.cli import medstage_json
from tests.support.model_runs import play
from tests.support.provider import Provider, Say, bash, solve_demo, submit, text_of
from tests.support.scripts import (
    APPROVAL,
    TRACKS,
    as_reply,
    brief_in,
    next_action,
    results_in,
    role_of,
)
from tests.support.tasks import ANSWER_ALL

ROLES = {
    "react": {"agent"},
    "plan-execute": {"planner", "executor"},
    "reflect": {"agent", "critic"},
    "team": {"planner", "engineer", "verifier"},
}
OBJECTION = "Run a pilot first.\n**Verdict:** Revise"


def by_role(**scripts):
    steps = {role: iter(script) for role, script in scripts.items()}
    return lambda request: next(steps[role_of(request)])


def last_heard(played, role):
    return [text_of(r.messages[-1]) for r in played.provider.requests if role_of(r) == role]


@pytest.mark.parametrize(("design", "track"), list(zip([*ROLES, *ROLES], TRACKS * 2, strict=False)))
def test_each_design_completes_demos_at_the_providers_own_count(design, track, tmp_path):
    played = play(tmp_path, solve_demo, {"agent": design}, task=f"demo-{track}")
    result, provider = played.result, played.provider
    assert (result.status, result.errors) == ("submitted", ())
    assert result.scores.task > 0.7 and result.scores.s3 == 1
    usage = result.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (
        provider.input_tokens,
        provider.cached_tokens,
        provider.output_tokens,
    )
    assert usage.cost_usd == pytest.approx(provider.cost)
    assert set(usage.roles) == ROLES[design]
    assert sum(role.cost_usd for role in usage.roles.values()) == pytest.approx(provider.cost)


def hasty(request):
    """Skips validation until the critic objects, which it does to a full run without a pilot."""
    said = "\n".join(map(text_of, request.messages))
    if role_of(request) == "critic":
        before, _, proposal = said.rpartition("now wants to")
        if "driver.py review" in before:
            return APPROVAL
        return OBJECTION if "driver.py run\n" in proposal else "VERDICT: continue"
    warned = "the critic objects" in said
    return as_reply(next_action(brief_in(request), results_in(request), checks=warned), request)


def test_compare_shows_a_critic_ahead_on_validation_at_a_higher_cost(tmp_path):
    for design in ("react", "reflect"):
        play(tmp_path, hasty, {"agent": design, "name": design}, task="demo-vqa")
    (compared,) = medstage_json("compare", tmp_path / "runs", "react", "reflect")["comparisons"]
    s3, cost = compared["differences"]["s3"], compared["differences"]["cost_usd"]
    assert (s3["a"], s3["b"]) == (0, 1)
    assert cost["b"] > cost["a"] > 0


def test_a_critic_cannot_hold_the_agent_for_ever_or_use_up_its_turns(tmp_path):
    agent = [bash("touch held"), bash(ANSWER_ALL), submit(), submit()]
    script = by_role(agent=agent, critic=[OBJECTION, OBJECTION])
    settings = {"agent": "reflect", "options": {"max_objections": 1}}
    played = play(tmp_path, script, settings, max_turns=4)
    assert (played.result.status, played.result.usage.turns) == ("submitted", 4)
    assert [call.turn for call in played.events("tool_call")] == [2, 4]
    assert "Run a pilot first." in last_heard(played, "agent")[1]
    assert "answer.json" in last_heard(played, "critic")[1]
    assert any("touch held" in message.text for message in played.events("message"))


def test_a_failed_step_is_planned_again(tmp_path):
    script = by_role(
        planner=["1. Look.\n2. Never reached.", "1. Answer yes."],
        agent=[bash("false"), "FAILED: no model.", bash(ANSWER_ALL), "Done.", submit()],
    )
    played = play(tmp_path, script, {"agent": "plan-execute"})
    assert (played.result.status, played.result.scores.task) == ("submitted", 0.75)
    heard = last_heard(played, "agent")
    assert heard[0].endswith("now: Look.") and heard[2].endswith("now: Answer yes.")
    assert "FAILED: no model." in last_heard(played, "planner")[1]


@pytest.mark.parametrize(
    ("plan", "steps"),
    [
        ("Plan:\n1. Read\n   1. the card\n2) Run", ["Read\n   1. the card", "Run"]),
        ("**Step 1:** Read\n## 2. Run\n3. Check", ["Read", "Run\nCheck"]),
        ("Just do it.", ["Just do it."]),
    ],
)
def test_a_plan_is_split_at_its_numbers(plan, steps):
    assert split_steps(plan, 2) == steps


def test_a_team_may_use_several_models_and_only_its_engineer_submits(tmp_path):
    script = by_role(
        planner=[submit(), "Answer yes."],
        agent=[submit(), Say(calls=bash("ls").calls + submit().calls), bash(ANSWER_ALL), submit()],
    )
    with Provider([bash("ls outputs"), "Nothing there.\nVERDICT: revise", APPROVAL]) as second:
        verifier = second.settings(model="openai/second", temperature=0.5)
        settings = {
            "agent": "team",
            "extra_brief": "Mind the gap.",
            "roles": {"verifier": verifier},
        }
        played = play(tmp_path, script, settings)
    assert (played.result.status, played.result.scores.task) == ("submitted", 0.75)
    assert "do not have the tool" in last_heard(played, "planner")[1]
    heard = last_heard(played, "agent")
    assert "Mind the gap." in heard[0] and heard[0].endswith("Answer yes.")
    assert "Nothing there." in heard[1] and "a reply of its own" in heard[2]
    assert second.requests[0].body["temperature"] == 0.5
    assert played.result.usage.roles["verifier"].cost_usd == pytest.approx(second.cost)
    roles = [call.role for call in played.events("tool_call")]
    assert roles == ["planner", "verifier", "engineer", "engineer"]


def test_a_system_prompt_replaces_the_workers_and_leaves_its_duty(tmp_path):
    chosen = {"agent": "team", "system_prompt": "Be brief."}
    played = play(tmp_path, lambda request: "VERDICT: approve", chosen)
    planner, engineer, *_ = (request.system for request in played.provider.requests)
    assert planner.startswith("You are the planner")
    assert engineer.startswith("Be brief. You are a team's engineer.")
