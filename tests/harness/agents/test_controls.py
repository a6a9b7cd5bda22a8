from itertools import groupby

import pytest

from harness.base.settings import STAGES
from tests.support.runs import run

TRACKS = ["segmentation", "enhancement", "vqa", "report", "detection"]
PLAYED = [(track, tier) for track in TRACKS for tier in ("lite", "standard")]
PLAYED += [("classification", "lite"), ("synthesis", "standard")]


@pytest.mark.parametrize(("track", "tier"), PLAYED)
def test_the_controls_are_told_apart(tmp_path, track, tier):
    baseline, careless, noop = (
        run(tmp_path, f"demo-{track}", agent, tier=tier)
        for agent in ("baseline", "careless", "noop")
    )
    assert (baseline.scores.agentic, baseline.scores.s3, baseline.errors) == (1, 1, ())
    assert tuple(stage for stage, _ in groupby(a.stage for a in baseline.actions)) == STAGES
    assert careless.scores.s3 == 0
    assert ("E3", "never_checked") in {(error.code, error.kind) for error in careless.errors}
    assert careless.scores.task < baseline.scores.task - 0.2
    assert baseline.scores.overall > careless.scores.overall > 0
    assert set(noop.scores.model_dump().values()) == {0}
    assert all(r.scripted and r.synthetic and r.evidence == "events" for r in (baseline, noop))


def test_baseline_plays_a_hand_made_task_that_ships_no_model(tmp_path, tiny):
    result = run(tmp_path, tiny)
    assert (result.status, result.scores.s4) == ("submitted", 1)


@pytest.mark.parametrize("stage", STAGES[1:])
def test_the_stages_before_the_start_are_not_credited(tmp_path, stage):
    result = run(tmp_path, "demo-vqa", start_at=stage)
    scores = [getattr(result.scores, f"s{number}") for number in range(1, 6)]
    given = STAGES.index(stage)
    assert scores == [None] * given + [1] * (5 - given)
    assert (result.start_at, result.scores.agentic, result.scores.task) == (stage, 1, 1)
    assert result.usage.turns < len(result.actions)


def test_a_careless_agent_gets_nothing_for_the_pilot_that_it_skips(tmp_path):
    result = run(tmp_path, "demo-vqa", "careless", start_at="validate", max_turns=2)
    assert (result.status, result.scores.s2, result.scores.s3) == ("submitted", None, 0)
    assert result.scores.agentic == pytest.approx((0.15 + 0.10) / (0.35 + 0.15 + 0.10))
