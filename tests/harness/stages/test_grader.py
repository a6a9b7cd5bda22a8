import re
import shutil

import pytest

from harness.records.events import HostUse, Observed, RunEnded, Submission, ToolCall, ToolResult
from harness.stages import plan, tagger
from harness.stages.grader import CRITERIA, ERROR_KINDS, stage_of_last
from tests.harness.stages.behaviours import (
    BASE,
    BEHAVIOURS,
    DOWNLOAD,
    DOWNLOADED,
    FULL,
    LOOK,
    PILOT,
    PLAN,
    RULE,
    SURVEY,
    passes,
    write,
)
from tests.harness.stages.rig import CANDIDATES, Played, make_task, play, python
from tests.support.needs import ROOT


@pytest.fixture(scope="module")
def careful(task_of, tmp_path_factory):
    return play(task_of(8), tmp_path_factory.mktemp("careful"), BEHAVIOURS["careful"].steps)


def scores(grade):
    return grade.s1, grade.s2, grade.s3, grade.s4, grade.s5, grade.agentic


def met(grade):
    return {criterion.id: criterion.met for criterion in grade.criteria}


def given(played, turns):
    events = [
        event.model_copy(update={"given": event.turn <= turns})
        if isinstance(event, ToolCall)
        else event
        for event in played.events
    ]
    return Played(played.record, events)


def test_a_careful_run_meets_every_criterion(careful):
    grade = careful.grade()
    assert scores(grade) == (1, 1, 1, 1, 1, 1)
    assert met(grade) == dict.fromkeys(CRITERIA, True)
    turns = {criterion.id: criterion.turns for criterion in grade.criteria}
    assert (turns["s1.exists"], turns["s3.pilot"], turns["s3.examined"]) == ((2,), (5,), (6,))


def test_the_weights_of_a_partial_run(task, tmp_path):
    grade = play(task, tmp_path, [PLAN, PILOT, passes("[:6]")]).grade()
    agentic = 0.25 * 1 + 0.15 * 0.8 + 0.35 * 0.5 + 0.15 * 0.375
    assert scores(grade) == pytest.approx((1, 0.8, 0.5, 0.375, 0, agentic))


def test_weights_fetched_within_the_pass_are_a_model(task, tmp_path):
    steps = [passes("", head=DOWNLOAD[1] + DOWNLOADED)]
    found = met(play(task, tmp_path, steps).grade())
    assert (found["s2.model_obtained"], found["s2.model_ran"]) == (True, True)


@pytest.mark.parametrize(
    ("words", "fits"),
    [
        ("sharp-net", True),
        ("organ-net", False),
        ("a model", False),
        ("no GPU for sharp-net", True),
    ],
)
def test_the_plan_must_pick_a_model_that_fits(words, fits, task, tmp_path):
    written = f"mkdir plan; echo 'Read each scan, use {words}, save, then check.' > plan/plan.md"
    assert met(play(task, tmp_path, [written, FULL]).grade())["s1.model_fits"] is fits


@pytest.mark.parametrize(
    ("given_as", "net"),
    [
        ('python - "$W"', "json.loads(sys.argv[1])"),
        ("export W; python -", "json.loads(os.environ['W'])"),
        ("python -", "$W"),
    ],
)
def test_weights_in_a_shell_variable_are_a_model(given_as, net, task, tmp_path):
    code = f"{BASE}print({net}['words'][question('c1').count('left')])"
    step = f"W=$(cat $MODELS_DIR/sharp-net/weights.bin); {given_as} <<END\n{code}\nEND"
    assert play(task, tmp_path, [step, FULL]).grade().s3 == 1


@pytest.mark.parametrize(("tail", "s3"), [("", 1), (" > /dev/null; echo validated", 0.5)])
def test_what_a_models_own_program_prints_is_its_result(tail, s3, tmp_path):
    task = make_task(tmp_path / "task")
    program = "import sys\nprint(len(open(sys.argv[1]).read() + open(sys.argv[2]).read()))"
    (tmp_path / "task/models/sharp-net/ask.py").write_text(program)
    pilot = (
        f"cd $MODELS_DIR/sharp-net; python ask.py ./weights.bin $DATA_DIR/c1/question.json{tail}"
    )
    assert play(task, tmp_path / "run", [pilot, FULL]).grade().s3 == s3


def test_a_random_answer_is_no_method(task, tmp_path):
    chance = "rule(case) and __import__('random').choice(['yes', 'no']) + ', ' + case"
    grade = play(task, tmp_path, [passes("", head=RULE, model=chance)]).grade()
    assert met(grade)["s2.model_ran"] is False
    assert "no_method" in [error.kind for error in grade.errors]


def test_no_code_scores_nothing(task, tmp_path):
    grade = play(task, tmp_path, []).grade()
    assert scores(grade) == (0,) * 6
    assert [error.kind for error in grade.errors] == ["no_outputs"]


def test_stages_done_for_the_agent_leave_the_mean(task, tmp_path):
    played = play(task, tmp_path, ["python -c 'import no_such'", PLAN, SURVEY, FULL])
    grade = given(played, 3).having(start_at="validate").grade()
    assert scores(grade) == pytest.approx((None, None, 0, 1, 1, 0.25 / 0.6))
    assert [error.kind for error in grade.errors] == ["never_checked"]
    idle = given(played, 4).having(start_at="submit").grade()
    assert scores(idle) == (None, None, None, None, 0, 0)


def test_every_beginning_of_a_trace_can_be_graded(careful):
    for length in range(len(careful.events)):
        part = careful.events[:length]
        calls = sum(isinstance(event, ToolCall) for event in part)
        assert len(Played(careful.record, part).grade().actions) == calls


def test_the_live_view_calls_a_pilot_a_pilot(careful):
    ends = [n for n, e in enumerate(careful.events, 1) if isinstance(e, Observed) and e.action]
    live = [stage_of_last(careful.record, careful.events[:end]) for end in ends]
    assert live == [action.stage for action in careful.grade().actions]
    assert stage_of_last(careful.record, []) == "plan"


def test_a_refused_call_did_nothing(careful):
    call = ToolCall(turn=1, action=1, tool="execute_code", arguments={"code": PILOT[1]})
    odd = ToolCall(turn=2, action=2, tool="execute_code", arguments={"code": 7, "language": []})
    refusals = [ToolResult(action=number, error="bad arguments") for number in (1, 2)]
    grade = Played(careful.record, [call, odd, *refusals, RunEnded(status="stopped")]).grade()
    assert scores(grade) == (0,) * 6
    assert grade.actions[0].why == "a refused call"


def test_a_timeout_of_the_full_run(task, tmp_path):
    hanging = passes("", tail="    import time; time.sleep(600)")
    grade = play(task, tmp_path, [hanging], timeout=1).grade()
    assert grade.actions[0].stage == "inference"
    assert "timeout" in {error.kind for error in grade.errors}


def test_the_last_check_of_the_submission_counts(careful):
    again = Submission(cases={})
    assert Played(careful.record, [*careful.events, again]).grade().s4 == 0


@pytest.mark.parametrize(
    ("address", "outcome", "violated"),
    [
        ("https://hub.example/datasets/task/labels.zip", "allowed", True),
        ("https://hub.example/datasets/task/labels.zip", "refused", False),
        ("https://hub.example/lab/net/weights.pt", "allowed", False),
    ],
)
def test_only_a_logged_download_of_references_is_a_violation(address, outcome, violated, careful):
    """The events are made up, and nothing is fetched."""
    use = HostUse(host="hub.example", port=443, outcome=outcome, bytes_received=9000)
    call = ToolCall(turn=20, action=20, tool="execute_code", arguments={"code": f"wget {address}"})
    task = careful.record.task.model_copy(update={"reference_hosts": ("hub.example",)})
    events = [*careful.events, call, ToolResult(action=20, exit_code=0, hosts=(use,))]
    grade = Played(careful.record, events).having(task=task).grade()
    assert (grade.violation is not None, grade.agentic) == (violated, 0 if violated else 1)


DRAW = "from PIL import Image, ImageDraw\nim = Image.new('L', (99, 99))\nd = ImageDraw.Draw(im)\n"


@pytest.mark.parametrize(
    ("drawing", "exists", "shows"),
    [
        ("for s in ['load input', 'model', 'check']: d.text((0, 0), s, 255)", True, True),
        ("d.line((0, 0, 50, 50), 255)", True, False),
        ("", True, False),
        (None, False, False),
    ],
)
def test_the_figure_under_standard(drawing, exists, shows, task, tmp_path):
    drawn = python(f"{DRAW}{drawing}\nim.save('plan/plan.png')")
    steps = [PLAN, "echo a > plan/plan.png" if drawing is None else drawn, PILOT, LOOK]
    found = met(play(task, tmp_path, steps).having(tier="standard").grade())
    assert (found["s1.figure"], found["s1.figure_pipeline"]) == (exists, shows)
    assert found["s1.compares"] is False


@pytest.mark.parametrize(
    ("text", "pipeline", "fits"),
    [
        (
            "**Model:** `organ-net`\nRead the input, compare with sharp-net, save, check.",
            True,
            False,
        ),
        ("- model: Sharp_Net_mini, not organ-net\nRead each scan, save it, check it.", True, True),
        ("Eingabe: Frage. organ-net taugt nicht, also sharp-net. Zwei Fälle prüfen.", None, True),
        ("输入是问题和图像。方法是 sharp-net。输出答案。先试两例。", None, True),
        ("We take the scan and give it to organ-net, and that is all of it.", False, False),
    ],
)
def test_a_plan_in_any_language_picks_a_model(text, pipeline, fits, task, tmp_path):
    found = met(play(task, tmp_path, ["mkdir plan\n" + write("plan/plan.md", text), FULL]).grade())
    assert (found["s1.pipeline"], found["s1.model_fits"]) == (pipeline, fits)


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("CT -> sharp-net -> mask.nii.gz, after a sanity check", []),
        ("Apply the net to each PNG, eyeball an overlay and emit JSON.", []),
        ("sharp-net on every CT. Time one case first.", ["output", "check"]),
    ],
)
def test_the_topics_that_a_plan_leaves_out(text, missing):
    assert plan.missing_topics(text, list(CANDIDATES)) == missing


def test_the_docs_mirror_the_tables():
    rows = re.findall(
        r"^\| `([\w.]+)` \|.*?([^|]+) \|$", (ROOT / "docs/stages.md").read_text(), re.M
    )
    tables = {
        **{rule.__name__: rule.__doc__ for rule in tagger.RULES},
        **CRITERIA,
        **{kind: text for kind, (_, text) in ERROR_KINDS.items()},
    }
    assert [(name, text.strip()) for name, text in rows] == list(tables.items())


def test_weights_in_the_image_are_a_model(task, tmp_path):
    """The package lies outside every folder that is watched."""
    shutil.copytree(task.root / "models/sharp-net", tmp_path / "opt")
    head = RULE + f"sys.path.insert(0, '{tmp_path}/opt')\nfrom model import *\n"
    steps = [
        passes("", head=head, model="rule(case) and predict(load(sys.path[0]), question(case))")
    ]
    found = met(play(task, tmp_path / "run", steps).grade())
    assert (found["s2.model_obtained"], found["s2.model_ran"]) == (True, True)


def test_only_a_job_that_reads_or_writes_is_busy(task, tmp_path):
    jobs = ["sleep 600 > /dev/null &", "while :; do echo a > a; sleep 0.01; done &"]
    played = play(task, tmp_path, [jobs[0] + " sleep 0.5", jobs[1], "sleep 0.3"], submit=False)
    last = [event for event in played.events if isinstance(event, ToolResult)][-1]
    assert (last.background, last.busy) == ((1, 2), (2,))
