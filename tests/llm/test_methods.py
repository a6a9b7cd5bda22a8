"""Each method with a real model, which follows few of its instructions."""

from pathlib import Path

import pytest

import medstage
from harness.agents.registry import METHODS
from tests.llm import serve
from tests.support.cli import medstage as command
from tests.support.cli import medstage_json
from tests.support.questions import events

pytestmark = [pytest.mark.llm, pytest.mark.timeout(3600)]

SEARCH = {"rounds": 1, "questions": 1, "gate_questions": 5}
OPTIONS = {"spo": SEARCH, "aflow": SEARCH, "medprompt": {"shots": 2}, "few-shot": {"shots": 2}}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qa") / "two"
    command("prepare", "demo-qa", "--cases", 2, "--out", folder)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_a_method_ends_as_a_scored_run(method, task, address, tmp_path):
    settings = {"max_tokens": 32, "max_wait": 120, "concurrency": 1}
    result = medstage.run(
        task,
        agent=method,
        model=f"openai/{serve.NAME}",
        api_base=address,
        runs=tmp_path,
        options=OPTIONS.get(method, {}),
        **settings,
    )
    print(method, result.metrics["calls"], "calls", result.scores, Path(result.run_dir))
    assert (result.status, len(events(result, "answered")), result.scores.s4) == ("submitted", 2, 1)
    assert result.usage.output_tokens >= result.metrics["calls"] >= 2


def test_screen(task, address, tmp_path):
    model = ("--model", f"openai/{serve.NAME}", "--api-base", address, "--set", "max_tokens=32")
    found = medstage_json("screen", task, *model, "--set", "max_wait=120", cwd=tmp_path)
    (about,) = found["models"]
    assert (about["questions"], about["empty"], about["flagged"]) == (2, 0, [])
