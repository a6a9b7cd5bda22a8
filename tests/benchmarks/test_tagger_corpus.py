"""The corpus has the size and shape that docs/tested.md gives, and its figures add up."""

import ast
from collections import Counter, defaultdict

import pytest

from benchmarks.tagger import corpus, keywords, traces
from benchmarks.tagger.execute import execute, surprises
from benchmarks.tagger.figures import Labels, expected_of, given_by, measure
from harness.base.settings import STAGES
from harness.records.events import ToolCall, ToolResult
from harness.records.folders import load_result
from harness.stages.derive import events_of
from harness.stages.grader import grade
from tests.support.needs import ROOT

TUNING, HELD_OUT, INDEPENDENT, READ, UNREAD = map(corpus.load, corpus.SPLITS)
ALL = TUNING + HELD_OUT + INDEPENDENT
UNPUBLISHED = """
| `tuning` | events | 98.7% | 100.0% | 1.00 | 0 |
| `tuning` | imported | 97.0% | 87.3% | 0.76 | 0 |
| `held-out` | events | 99.6% | 96.4% | 0.92 | 0 |
| `held-out` | imported | 98.1% | 96.4% | 0.81 | 0 |
| `independent` | imported | 95.1% | 83.3% | 0.77 | 0 |
| `live-read` | imported | 96.8% | 95.9% | 0.86 | 2 |
"""
GROUPED = [script for script in TUNING + HELD_OUT if script.group != "second-author"]


def test_size():
    assert len({script.name for script in ALL}) == len(ALL) >= 66
    assert sum(len(script.actions) for script in ALL) >= 660
    assert 3 * sum(script.models != "candidates" for script in GROUPED) >= len(GROUPED)
    assert {script.models for script in ALL} > {"installed", "downloaded", "classical"}
    assert any(script.cases == 3 for script in ALL)


@pytest.mark.parametrize("split", corpus.SPLITS)
def test_the_published_figures_are_those_of_the_stored_traces(split):
    scripts, stored = corpus.load(split), traces.load(split)
    runs = [stored[script.name] for script in scripts]
    for script, run in zip(scripts, runs, strict=True):
        calls = [event.arguments for event in run.events if isinstance(event, ToolCall)]
        played = [call.get("code") or call.get("path") or "" for call in calls]
        assert [code.strip() for code in played] == [action.code for action in script.actions], (
            script.name
        )
    page = (ROOT / "docs/tested.md").read_text() + UNPUBLISHED
    for evidence, graded in (("events", runs), ("imported", [run.imported() for run in runs])):
        given = (given_by(grade(run.record, run.events)) for run in graded)
        found = measure(zip(map(expected_of, scripts), given, strict=True))
        cells = f"{found.accuracy:.1%} | {found.s3_agreement:.1%} | {found.f1():.2f}"
        assert f"| `{split}` | {evidence} | {cells} | {found.wronged} |" in page


def test_the_read_and_the_unread_live_runs_are_over_all_tracks_and_tiers():
    assert (len(READ), len(UNREAD)) == (148, 38)
    for scripts in (READ, UNREAD):
        assert len({script.track for script in scripts}) == 7
        assert {script.tier for script in scripts} == {"lite", "standard"}


def test_the_seeded_rule_holds_out_one_run_of_each_three():
    groups = defaultdict(list)
    for script in GROUPED:
        groups[script.track, script.group].append(script.name)
    assert {len(names) for names in groups.values()} == {3}
    assert {corpus.held_out(names) for names in groups.values()} == {s.name for s in HELD_OUT}


@pytest.mark.parametrize("scripts", [TUNING, HELD_OUT, INDEPENDENT], ids=list(corpus.SPLITS)[:3])
def test_each_split_has_every_track_tier_and_label(scripts):
    assert len({script.track for script in scripts}) == 5
    assert {script.tier for script in scripts} == {"lite", "standard"}
    assert {script.s3 for script in scripts} == {0, 0.5, 1}
    assert {action.stage for script in scripts for action in script.actions} == set(STAGES)
    assert {code for script in scripts for code in script.codes} == {"E1", "E2", "E3", "E4", "E5"}


def test_every_snippet_is_expanded_into_code_that_parses():
    for script in ALL:
        for action in script.actions:
            assert "@@" not in action.code and ":::" not in action.code, script.name
            if action.tool == "python":
                ast.parse(action.code, script.name)


def test_a_snippet_takes_its_arguments_and_the_indent_of_its_line():
    lines = corpus.expand("for c in cases:\n    @@vqa.save pilot").splitlines()
    assert lines[1] == '    os.makedirs(f"pilot/{c}", exist_ok=True)'
    assert lines[3].startswith("        json.dump(")


def test_figures_match_arithmetic_by_hand():
    figures = measure(
        [
            (
                Labels(("plan", "validate", "submit"), 1.0, frozenset({"E2", "E4"})),
                Labels(("plan", "inference", "submit"), 0.5, frozenset({"E4"})),
            ),
            (
                Labels(("plan", "setup"), 0.0, frozenset({"E3", "E4"})),
                Labels(("plan", "setup"), 0.0, frozenset({"E3", "E5"})),
            ),
        ]
    )
    assert figures.confusion["plan", "plan"] == 2
    assert figures.confusion["validate", "inference"] == 1
    assert figures.confusion["inference", "validate"] == 0
    assert (figures.accuracy, figures.s3_agreement) == (4 / 5, 1 / 2)
    assert figures.found == Counter(E3=1, E4=1)
    assert figures.f1() == 4 / 7  # two found, one invented, two missed
    assert [figures.f1(code) for code in ("E1", "E2", "E3", "E4")] == [None, 0, 1, 2 / 3]


def test_a_tagger_that_drops_an_action_is_not_measured():
    with pytest.raises(ValueError, match="shorter"):
        measure([(Labels(("plan", "setup"), 0, frozenset()), Labels(("plan",), 0, frozenset()))])


def test_the_keyword_tagger_reads_a_run_that_names_its_stages():
    events = []
    for code in (
        "cat > plan/plan.md",
        "pip install monai",
        "python run.py --limit 1",
        "cat pilot/report.txt",
        "python run.py",
        "wc -w outputs/*/report.txt",
    ):
        events += [ToolCall(tool="execute_code", arguments={"code": code}), ToolResult(exit_code=0)]
    events += [ToolCall(tool="submit_results"), ToolResult()]
    stages = ("plan", "setup", "validate", "validate", "inference", "submit", "submit")
    assert keywords.tag(events) == Labels(stages, 1.0, frozenset())


def test_a_run_is_executed_once_and_a_changed_outcome_is_noticed(tmp_path):
    script = next(script for script in TUNING if script.name == "vqa-three-cases")
    (run_dir,) = execute([script], "inferred", "local", tmp_path, 1)
    result, events = load_result(run_dir), events_of(run_dir)
    assert (result.evidence, result.scores.task) == ("inferred", 1.0)
    assert surprises(script, run_dir) == []

    first = script.actions[0].model_copy(update={"fails": True})
    changed = script.model_copy(update={"actions": (first, *script.actions[1:])})
    assert list(execute([changed], "inferred", "local", tmp_path, 1)) == [run_dir]
    assert events_of(run_dir) == events
    (surprise,) = surprises(changed, run_dir)
    assert surprise.startswith("action 1 should fail")
