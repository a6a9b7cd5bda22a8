"""Runs that were set up differently, shared reports, data frames, and a second report."""

import json
import shutil

import pytest

import medstage
from harness.base.errors import UserError
from harness.report import build, reading, wording
from harness.report.build import write_report
from harness.report.leaderboard import board
from harness.report.loading import load_runs
from harness.report.pools import arms_of
from tests.support import cli
from tests.support.reports import error, result, rows, wordy, write_run
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL

DEFAULT = "react (made-up)"
SECRET = "MrsExample"


def set_up(runs, made, **settings):
    record = write_run(runs, made, SECRET) / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"settings": settings}))


def overall(summary):
    return {one.agent: one.mean("overall") for one in summary.pools[0].boards[0].agents}


def test_runs_that_differ_in_a_setting_do_not_share_a_default_name(tmp_path):
    set_up(tmp_path, result(DEFAULT, score=0.2), agent={"api_base": "http://a"}, seed=1)
    set_up(tmp_path, result(DEFAULT, score=0.4), agent={"agent": "react", "input_price": 3})
    set_up(tmp_path, result(DEFAULT, score=0.9), agent={"extra_brief": SECRET, "temperature": 0.0})
    plain, other = sorted({row.agent for row in load_runs(tmp_path).rows})
    assert plain == DEFAULT and SECRET not in other
    assert other.startswith(f"{DEFAULT} [extra_brief=#") and other.endswith(", temperature=0.0]")


def test_a_limit_may_differ_between_tasks_and_a_chosen_name_only_warns(tmp_path):
    set_up(tmp_path, result(DEFAULT, "small"), max_time=60)
    set_up(tmp_path, result(DEFAULT, "large"), max_time=6000)
    set_up(tmp_path, result("mine"), max_turns=5)
    set_up(tmp_path, result("mine"))
    found = load_runs(tmp_path).rows
    assert [row.agent for row in found] == [DEFAULT, DEFAULT, "mine", "mine"]
    assert ["differ in max_turns" in "".join(row.warnings) for row in found] == [0, 0, 1, 1]


def test_a_shared_report_is_reported_on_again_beside_ones_own_runs(tmp_path):
    theirs, mine, shared = (tmp_path / name for name in ("theirs", "mine", "shared"))
    set_up(theirs, wordy(SECRET, name=DEFAULT, score=0.2), agent={"extra_brief": SECRET})
    set_up(theirs, result(DEFAULT, score=0.5))
    set_up(theirs, result(DEFAULT, score=None, status="infra_error", reason=SECRET))
    set_up(mine, result(DEFAULT, score=0.4), agent={"extra_brief": SECRET})
    first = write_report(theirs, shared, share=True)
    assert not any(SECRET in path.read_text() for path in shared.glob("results/*/*"))

    again = write_report(shared, tmp_path / "again")
    assert overall(again) == overall(first) and again.spoiled == first.spoiled
    assert again.unreadable_traces == []
    merged = cli.medstage_json("report", mine, shared, theirs, "--out", tmp_path / "merged")
    entries = merged["pools"][0]["boards"][0]["agents"]
    assert [(one["runs"], one["measures"]["overall"]["mean"]) for one in entries] == [
        (1, 0.5),
        (2, pytest.approx(0.3)),
    ]
    with pytest.raises(UserError, match="replace its own runs"):
        write_report(shared, shared)
    assert len(medstage.load_table(shared)) == 3


def test_a_second_report_reads_and_writes_only_what_changed(tmp_path, monkeypatch):
    def spy(module, name):
        calls, real = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
        return calls

    def pages(out):
        return {p.relative_to(out): p.read_bytes() for p in out.rglob("*") if p.is_file()}

    monkeypatch.setattr(reading, "WORTH_CACHING", 1)
    monkeypatch.setenv("MEDSTAGE_CACHE", str(tmp_path / "cache"))
    runs, out = tmp_path / "runs", tmp_path / "out"
    _, rescored, removed, tampered = (write_run(runs, result(score=0.2)) for _ in range(4))
    write_report(runs, out)
    (rescored / "result.json").write_text(result(score=0.8).model_dump_json() + "\n")
    shutil.rmtree(removed)
    next(out.glob(f"runs/{tampered.name}-*.js")).unlink()
    write_run(runs, result(score=1.0))
    read, written = spy(reading, "read_result"), spy(build, "write_run")
    assert overall(write_report(runs, out)) == {"a": pytest.approx(0.55)}
    assert (len(read), len(written)) == (2, 3)
    next((tmp_path / "cache/reports").iterdir()).write_bytes(b"torn")
    write_report(runs, tmp_path / "fresh")
    assert pages(out) == pages(tmp_path / "fresh")


def test_a_table_has_a_row_per_run_action_or_case(tmp_path, tiny):
    run(tmp_path / "runs", tiny, Commands(["false", ANSWER_ALL]), seed=7, max_turns=9)
    write_run(tmp_path / "runs", result(score=None, status="infra_error", errors=[error()]))
    runs = medstage.load_table(tmp_path / "runs").set_index("task_id")
    wanted = ["seed", "task", "turns", "input_tokens", "settings.max_turns", "metrics.accuracy"]
    assert runs.loc["tiny", wanted].tolist() == [7, 0.75, 3, 0, 9, 0.75]
    assert runs.loc["t1", ["overall", "E3"]].isna().all()
    actions = medstage.load_table(tmp_path / "runs", per="action").set_index("task_id")
    assert actions.loc["tiny", "failed"].tolist() == [True, False, False]
    assert actions.loc["t1", "input_tokens"].tolist() == [7, 0, 0]
    cases = medstage.load_table([tmp_path / "runs"], "case")
    assert dict(zip(cases.case, cases.score, strict=True)) == {"q0": 1, "q1": 1, "q2": 1, "q3": 0}
    with pytest.raises(UserError, match="run, action or case"):
        medstage.load_table(tmp_path / "runs", "turn")


@pytest.mark.parametrize(
    ("repeats", "ending"),
    [(2, "repeats of each task would settle a gap of this size."), (40, "needs no more repeats.")],
)
def test_the_first_sentence_says_who_leads_and_what_would_settle_it(repeats, ending):
    made = [
        result(name, task, level + gain + 0.1 * (repeat % 2))
        for name, gain in (("old", 0), ("new", 0.1))
        for task, level in (("easy", 0.7), ("hard", 0.2))
        for repeat in range(repeats)
    ]
    found = board(
        arms_of(rows(*made, *(result("script", t, 1, scripted=True) for t in ("easy", "hard"))))
    )
    said = wording.answer(found)
    assert said.startswith(
        "Of the models, new leads with an Overall of 60.0, 10.0 points ahead of old."
    )
    assert said.endswith(ending)
