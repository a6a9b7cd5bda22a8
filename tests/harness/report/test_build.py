import csv
import json
import re
import shutil

import pytest
from defusedxml import ElementTree

from harness.base.errors import UserError
from harness.report.build import write_report
from tests.support.cli import medstage, medstage_json
from tests.support.reports import error, result, wordy, write_run

PATIENT = "MrsExample"
FORMULA = '=HYPERLINK("x";$A$1)|<b>'


def everything(out):
    return b"".join(path.read_bytes() for path in sorted(out.rglob("*")) if path.is_file())


def test_command_writes_every_form_from_moved_run_folders(tmp_path):
    write_run(tmp_path / "first", result(FORMULA, "-t", 0.25, errors=[error()], scripted=True))
    write_run(tmp_path / "first", result("$b$ 模型", "-t", 0.75))
    (write_run(tmp_path / "first", result(), folder="torn") / "result.json").write_text("{")
    runs, out = shutil.move(tmp_path / "first", tmp_path / "runs"), tmp_path / "report"
    done = medstage("report", runs, "--json", cwd=tmp_path)
    printed = json.loads(done.stdout)
    assert printed == json.loads((out / "report.json").read_text())
    assert [entry["rank"] for entry in printed["pools"][0]["boards"][0]["agents"]] == [1, 2]
    assert "Skipped torn" in done.stderr and "Warning" not in done.stderr
    assert "torn" in (out / "index.html").read_text()

    with (out / "leaderboard.csv").open(newline="") as file:
        _, second, *_, last = csv.DictReader(file)
    assert (second["agent"], second["flags"]) == (f"'{FORMULA}", "scripted")
    assert (second["overall"], last["task_id"]) == ("0.25", "'-t")
    for sheet in out.glob("*.csv"):
        cells = [cell for line in csv.reader(sheet.read_text().splitlines()) for cell in line]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    summary = (out / "summary.md").read_text()
    assert r"\|\<b\> (scripted)" in summary and "this task only" in summary

    for name in ("overall", "stages", "cost"):
        assert ElementTree.parse(out / f"figures/{name}.svg").getroot().tag.endswith("svg")
        pdf = (out / f"figures/{name}.pdf").read_bytes()
        assert re.search(rb"/MediaBox \[ 0 0 237\.6 ", pdf) and b"/Type3" not in pdf


def test_mistakes_get_one_line(tmp_path):
    assert "holds no run" in medstage("report", tmp_path, status=2).stderr
    assert "tasks or runs" in medstage("report", tmp_path, "--weighting", "x", status=2).stderr


def test_a_report_of_nothing_but_faults_says_so(tmp_path):
    write_run(tmp_path / "runs", result(score=None, status="infra_error"))
    found = medstage_json("report", "runs", cwd=tmp_path)
    assert (found["pools"], found["unscored_counts"]["infra_error"]) == ([], 1)
    assert "No run has a score yet" in (tmp_path / "report/index.html").read_text()


class TestPages:
    @pytest.mark.parametrize("restricted", [False, True])
    def test_sharing_and_restricted_runs_leave_out_images_and_text(self, tmp_path, restricted):
        runs, out = tmp_path / "runs", tmp_path / "out"
        write_run(runs, wordy(PATIENT))
        write_report(runs, out)
        assert PATIENT.encode() in everything(out) and b"\x89PNG" in everything(out)

        shutil.rmtree(runs)
        judged = {"model": "j", "errors": [error(why=PATIENT)]}
        probe = {"name": "flip", "caught": True, "why": PATIENT}
        for fields in ({"judged": judged}, {"probe": probe}, {"status": "infra_error"}):
            write_run(runs, wordy(PATIENT, restricted=restricted, **fields), PATIENT)
        torn = write_run(runs, wordy(PATIENT, restricted=restricted), PATIENT) / "trace.jsonl"
        torn.write_text(json.dumps({"type": PATIENT}) + "\n")
        write_report(runs, out, share=not restricted)
        assert PATIENT.encode() not in everything(out) and b"\x89PNG" not in everything(out)
        assert b'id="turn-2"' in everything(out)

    def test_nothing_outside_a_run_folder_is_copied(self, tmp_path):
        other = write_run(tmp_path / "private", result(), PATIENT)
        run = write_run(tmp_path / "runs", result(), PATIENT)
        shutil.rmtree(run / "pictures")
        (run / "pictures").symlink_to(other / "pictures")
        trace = (run / "trace.jsonl").read_text()
        outside = f"../../private/{other.name}/snapshots/plan.png"
        (run / "trace.jsonl").write_text(trace.replace("snapshots/plan.png", outside))
        write_report(run.parent, tmp_path / "out")
        assert b"\x89PNG" not in everything(tmp_path / "out")

    def test_a_run_with_a_damaged_trace_keeps_its_score_and_is_listed(self, tmp_path):
        (write_run(tmp_path / "runs", result(), folder="torn") / "trace.jsonl").write_text("x\n")
        summary = write_report(tmp_path / "runs", tmp_path / "out")
        assert (summary.runs, [run.run for run in summary.unreadable_traces]) == (1, ["torn"])

    def test_only_an_earlier_reports_own_files_are_replaced(self, tmp_path):
        runs, out = tmp_path / "runs", tmp_path / "out"
        write_run(runs, result())
        with pytest.raises(UserError, match="not a report"):
            write_report(runs, tmp_path)
        write_report(runs, out)
        first = everything(out)
        (out / "notes.txt").write_text("mine")
        with (out / ".medstage-report").open("a") as manifest:
            manifest.write(f"../runs/{next(runs.iterdir()).name}/result.json\n")
        write_report(runs, out)
        assert write_report(runs, out).runs == 1
        (out / "notes.txt").unlink()
        assert everything(out) == first

    @pytest.mark.parametrize("run_pages", ["all", "examples"])
    def test_every_link_leads_somewhere(self, tmp_path, run_pages):
        runs, out = tmp_path / "runs", tmp_path / "out"
        judged = {"model": "j", "s1": 1, "s2": 1, "s3": 0}
        for name in ("Agent", "agent", "../.."):
            write_run(runs, wordy("text", name=name, judged=judged))
            write_run(runs, result(name, "t2", tier="standard"))
            write_run(runs, result(name, start_at="submit", evidence="inferred"))
        write_report(runs, out, run_pages=run_pages)
        assert len(list(out.glob("runs/*.html"))) == {"all": 9, "examples": 3}[run_pages]
        assert len({path.name.lower() for path in out.glob("agents/*")}) == 9
        for page in out.rglob("*.html"):
            for target, anchor in re.findall(
                r'(?:href|src)="([^":#?]*)(?:\?[^"#]*)?#?([^":]*)"', page.read_text()
            ):
                content = (page.parent / target if target else page).read_bytes()
                assert not anchor or f'id="{anchor}"'.encode() in content
