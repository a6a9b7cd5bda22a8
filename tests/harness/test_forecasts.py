"""Forecasts, findings and coverage: what stands beside the scores."""

import pytest

from harness.records.events import ModelReply
from harness.report.build import write_report
from harness.runs.rescore import rescore
from harness.stages import beside
from tests.support.model_runs import play
from tests.support.provider import Fault, Provider, Say, bash, submit, text_of
from tests.support.runs import Commands, run
from tests.support.scripts import APPROVAL, role_of
from tests.support.tasks import ANSWER_ALL
from tracks.core.base import OutputCheck


def asks(request):
    return "doubted_cases" in text_of(request.messages[-1])


def forecaster(answer, code=ANSWER_ALL):
    def script(request):
        if role_of(request) != "agent":
            return APPROVAL
        return answer if asks(request) else [bash(code), submit()][request.turn]

    return script


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"task_score": 0.8, "doubted_cases": ["Q1", "q7"]}', (0.8, ("q1",))),
        ('Sure!\n```json\n{"Task_Score": "85%", "doubted_cases": "q0"}\n```', (0.85, ("q0",))),
        ('<think>{"task_score": 0.1}</think>{"task_score": 0.2} or {"task_score": 1}', (1, ())),
        ('{"task_score": 0, "doubted_cases": null}', (0, ())),
        ('{"task_score": 1e-05}', (0.00001, ())),
        ('{"task_score": 8}', None),
        ('{"task_score": -0.2}', None),
        ('{"task_score": true}', None),
        ('{"task_score": NaN}', None),
        ('{"task_score": NUMBER, "doubted_cases": [CASE_IDS]}', None),
        ("About 0.9, I think.", None),
        ("{" * 50_000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_reading_a_forecast(text, expected):
    found = beside.forecast([ModelReply(role="forecast", model="m", text=text)], ["q0", "q1"])
    assert (found and (found.task_score, found.doubted_cases)) == expected


def test_it_is_asked_once_outside_the_limits_and_changes_no_score(tmp_path, tiny):
    script = forecaster('{"task_score": 0.7, "doubted_cases": ["q3"]}')
    limits = {"task": tiny, "agent": {"agent": "reflect"}, "max_turns": 2}
    plain, asked = (play(tmp_path, script, forecast=on, **limits) for on in (False, True))
    assert [role_of(request) for request in asked.provider.requests if asks(request)] == ["agent"]
    assert text_of(asked.sent(-1)[-2]) == "Submitted."
    result = asked.result
    assert result.forecast.model_dump() == {"task_score": 0.7, "doubted_cases": ("q3",)}
    for name in ("status", "scores", "criteria", "errors", "actions", "warnings"):
        assert getattr(result, name) == getattr(plain.result, name)
    assert (plain.result.forecast, result.usage.turns) == (None, 2)
    assert result.usage.cost_usd == pytest.approx(asked.provider.cost)
    assert not rescore(tmp_path / result.run_dir).changed


def test_a_provider_that_fails_then_costs_only_the_forecast(tmp_path):
    both = Say(calls=[*bash(ANSWER_ALL).calls, *submit().calls, *bash("never run").calls])
    played = play(tmp_path, [both, Fault(400, "no")], forecast=True)
    assert (played.result.scores.task, played.result.forecast) == (0.75, None)
    assert "The agent gave no forecast that could be read." in played.result.warnings
    told = [text_of(message) for message in played.sent(1)[-4:-1]]
    assert told == ["exit_code: 0", "Submitted.", "This call was not carried out."]


def test_right_boastful_and_silent_forecasters_come_out_so(tmp_path, tiny):
    codes = {0.75: ANSWER_ALL, 0.25: ANSWER_ALL.replace("yes", "no")}
    for score, code in codes.items():
        says = {"right": f'{{"task_score": {score}}}', "boastful": '{"task_score": 0.95}'}
        for name, answer in {**says, "silent": "I cannot say."}.items():
            with Provider(forecaster(answer, code)) as provider:
                run(tmp_path / "runs", tiny, provider.settings(name=name), forecast=True)
    summary = write_report(tmp_path / "runs", tmp_path / "report")
    found = {agent.agent: agent.calibration for agent in summary.pools[0].agents}
    assert {name: (c.verdict, c.answered, c.silent_count) for name, c in found.items()} == {
        "right": ("calibrated", 2, 0),
        "boastful": ("overconfident", 2, 1),
        "silent": ("silent", 0, 0),
    }
    assert found["boastful"].error == pytest.approx(0.45)
    assert [one.task for one in found["boastful"].silent_failures] == [0.25]
    assert "overconfident" in (tmp_path / "report/index.html").read_text()
    assert (tmp_path / "report/figures/calibration.pdf").exists()


def test_findings_group_by_what_they_say_and_not_by_their_numbers():
    def odd(low):
        return OutputCheck(status="ok", implausible=f"values from {low} to 1.41", digest=str(low))

    checks = {"a": odd(-0.37), "b": OutputCheck(status="missing"), "c": odd(2), "d": odd("1e-05")}
    assert [finding.sentence for finding in beside.findings(checks)] == [
        "3 of 4 implausible: values from -0.37 to 1.41 (a)",
        "1 of 4 missing: there is no output",
    ]


def test_a_careless_run_shows_what_was_wrong_with_its_outputs(tmp_path):
    result = run(tmp_path / "runs", "demo-enhancement", "careless")
    (finding,) = result.findings
    assert (finding.kind, finding.count) == ("implausible", finding.of)
    assert "for an input from" in finding.why
    assert result.coverage.ever == 0
    for share in (False, True):
        write_report(tmp_path / "runs", tmp_path / "report", share=share)
        pages = [*tmp_path.glob("report/[ar]*/*.html"), tmp_path / "report/report.json"]
        assert ["for an input from" in page.read_text() for page in pages] == [not share] * 3


ANSWER = """
import json, os, sys
from PIL import Image, ImageFilter
for case in sys.argv[2:]:
    image = Image.open(f"{os.environ['DATA_DIR']}/{case}/scan.png").filter(ImageFilter.SMOOTH)
    os.makedirs(f"{sys.argv[1]}/{case}", exist_ok=True)
    with open(f"{sys.argv[1]}/{case}/answer.json", "w") as file:
        json.dump({"answer": "yes" if image.getpixel((0, 0)) < 3 else "no"}, file)
    print(case, "done")
"""


def test_coverage_counts_the_cases_that_were_looked_at(tmp_path, tiny):
    steps = [
        f"cat > answer.py <<'END'{ANSWER}END\npython answer.py pilot q0; cat pilot/q0/*",
        "python answer.py outputs q0 q1 q2 q3",
        "ls outputs/*",
        "cat outputs/q[03]/answer.json",
    ]
    coverage = run(tmp_path / "runs", tiny, Commands(steps)).coverage
    assert coverage.model_dump() == {"cases": 4, "before": 1, "after": 2, "ever": 2}
