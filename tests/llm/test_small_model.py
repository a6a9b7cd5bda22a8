"""A real model that is too weak for any task must still end as a clean, scored run."""

from pathlib import Path

import pytest

from harness.records.folders import find_runs, load_result
from harness.records.trace import read_trace
from sandboxes.registry import get_backend
from tests.llm import serve
from tests.support.cli import medstage
from tests.support.needs import need

pytestmark = [pytest.mark.llm, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    ("design", "tool_calls"),
    [("react", True), ("react", False), ("plan-execute", True), ("reflect", True), ("team", True)],
)
def test_a_design_survives_a_confused_model(design, tool_calls, address, tmp_path):
    usable = any(get_backend(name).unavailable() is None for name in ("docker", "bubblewrap"))
    need(usable, "needs Docker or bubblewrap, since a real model's commands are run")
    settings = {
        "tool_calls": tool_calls,
        "context_window": serve.CONTEXT,
        "max_tokens": 64,
        "request_timeout": 1800,
        "temperature": 0,
        "max_wait": 120,
    }
    if design == "team":
        settings["options.planner_turns"] = 1
    done = medstage(
        *("run", "--track", "segmentation", "--agent", design, "--runs", tmp_path),
        *("--model", f"openai/{serve.NAME}", "--api-base", address),
        *("--max-turns", 4, "--command-timeout", 20),
        *(f"--set={name}={value}" for name, value in settings.items()),
    )
    print(done.stdout)
    (folder,) = find_runs(tmp_path)
    result = load_result(folder)
    assert result.status in ("submitted", "stopped", "turn_limit")
    assert result.scores.overall < 0.5 and result.errors
    assert result.usage.input_tokens > 500 and result.usage.cost_usd is None
    replies = [e for e in read_trace(Path(folder, "trace.jsonl")) if e.type == "model_reply"]
    assert result.usage.output_tokens == sum(reply.output_tokens for reply in replies) > 0
    assert "Traceback" not in done.stderr
