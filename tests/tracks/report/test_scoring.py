import csv
import importlib.util
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.controls import play
from tests.support.needs import sample
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError
from tracks.core.evaluate import check_output, score_submission
from tracks.report.metrics import bleu, rouge_l

TRACK = get_track("report")


def submit(folder, *reports):
    for number, report in enumerate(reports):
        if report is not None:
            (folder / f"s{number}").mkdir(parents=True, exist_ok=True)
            raw = report if isinstance(report, bytes) else report.encode()
            (folder / f"s{number}/report.txt").write_bytes(raw)
    return folder


def make_task(folder, *references, more=""):
    submit(folder / "task/private", *references)
    for number in range(len(references)):
        (folder / f"task/public/s{number}/images").mkdir(parents=True)
        Image.new("L", (16, 16), 90).save(folder / f"task/public/s{number}/images/pa.png")
    (folder / "task/task.toml").write_text(f'id = "own"\ntrack = "report"\n{more}')
    return load_task(folder / "task")


def test_rouge_l_as_published():
    folder = sample("oracles/rouge")
    sides = [(folder / f"{name}.txt").read_text().splitlines() for name in ("prediction", "target")]
    assert list(map(rouge_l, *sides)) == pytest.approx([0.51163, 0.5], abs=1e-5)


def test_rouge_l_is_of_the_whole_text_in_any_script():
    assert rouge_l("no effusion\nheart normal", "heart normal\nno effusion") == 0.5
    assert rouge_l("气胸", "气胸") == 1
    assert rouge_l("左侧气胸", "右侧气胸") == 0.75
    assert rouge_l("Erguß", "Erguss") == 1
    assert rouge_l("दिल", "दाल") == 0


def test_bleu_by_hand():
    # Precisions 3/4, 2/3, 1/2 and 0; one word shorter than the reference.
    orders = [3 / 4, (3 / 4 * 2 / 3) ** (1 / 2), (3 / 4 * 2 / 3 * 1 / 2) ** (1 / 3), 0]
    assert bleu("A b c x.", "a b c d e") == pytest.approx(math.exp(1 - 5 / 4) * sum(orders) / 4)


def test_the_five_parts_by_hand(tmp_path):
    task = make_task(tmp_path, "Edema. Cardiomegaly.", "Effusion.", "Fracture.", "Normal.")
    outputs = submit(tmp_path / "out", "Edema. Pneumonia.", "Effusion.", None, "Normal.")
    scored = score_submission(TRACK, task, outputs)
    # Three hits among four findings given and five wanted; three of four cases are valid.
    parts = {
        "bleu": (0.5 / 4 + 1 + 0 + 1) / 4,
        "rouge_l": (0.5 + 1 + 0 + 1) / 4,
        "finding_precision": 3 / 4 * 3 / 4,
        "finding_recall": 3 / 5 * 3 / 4,
        "finding_f1": 6 / 9 * 3 / 4,
    }
    assert scored.metrics == pytest.approx(parts | {"findings_invented": 1, "findings_omitted": 2})
    assert scored.task_score == pytest.approx(sum(parts.values()) / 5)
    assert scored.profile == "open"
    first = scored.cases["s0"].metrics
    assert first["findings"] == {"Edema": "present", "Pneumonia": "present"}
    assert (first["invented"], first["omitted"]) == (["Pneumonia"], ["Cardiomegaly"])


@pytest.mark.parametrize(
    "report",
    [
        "Normal.",
        "No effusion",
        "气胸",
        "Scoliosis of 12° – stable.",
        "No acute cardiopulmonary process.",
    ],
)
def test_a_perfect_submission_scores_one(tmp_path, report):
    task = make_task(tmp_path, report)
    assert score_submission(TRACK, task, submit(tmp_path / "out", report)).task_score == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_report_as_windows_saves_it(tmp_path, encoding):
    task = make_task(tmp_path, "No effusion\nÉdema at 12°")
    outputs = submit(tmp_path / "out", "\x1b[1mNo effusion\r\nÉdema at 12°\r\n".encode(encoding))
    assert score_submission(TRACK, task, outputs).task_score == 1


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"", "no words"),
        (b" ...\n", "no words"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (b"\xff\xfe\x00\x01\x80", "binary"),
        (bytes(range(128, 256)), "binary"),
        (b"a " * 5001, "over the limit of 10,000"),
    ],
    ids=["empty", "dots", "png", "torn-utf-16", "high-bytes", "long"],
)
def test_a_malformed_report_is_invalid(tmp_path, raw, reason):
    scored = score_submission(TRACK, make_task(tmp_path, "Normal."), submit(tmp_path / "out", raw))
    assert (scored.task_score, scored.cases["s0"].status) == (0, "invalid")
    assert reason in scored.cases["s0"].reason


def test_no_output_crashes_or_beats_leaving_it_out_while_invalid(tmp_path):
    task = make_task(tmp_path, "No effusion.", "Cardiomegaly.")
    left_out = score_submission(TRACK, task, submit(tmp_path / "less", None, "Cardiomegaly."))

    @given(st.binary() | st.text().map(str.encode))
    def holds(raw):
        scored = score_submission(TRACK, task, submit(tmp_path / "out", raw, "Cardiomegaly."))
        json.dumps(scored.model_dump(), allow_nan=False)
        assert 0 <= scored.task_score <= 1
        assert scored.cases["s0"].status == "ok" or scored.task_score == left_out.task_score

    holds()


@pytest.mark.parametrize(
    ("report", "complaint"),
    [
        ("Normal.", None),
        ("No effusion. No pneumothorax. No edema. Nodule <5 mm.", None),
        ("heart normal <eos> <pad>", "special tokens"),
        ("N/A", "placeholder"),
        ("[101, 2053, 102]", "only numbers"),
        ("['No effusion.']", "printed list"),
        ("There is no effusion. " * 8, "loop"),
    ],
)
def test_plausibility(tmp_path, report, complaint):
    case = make_task(tmp_path, "Normal.").public_case("s0")
    check = check_output(TRACK, case, submit(tmp_path / "out", report), "s0/report.txt")
    assert complaint in check.implausible if complaint else check.implausible is None


def test_real_reports_are_plausible(tmp_path):
    with (sample("oracles/openi") / "indiana_reports.csv").open(encoding="utf-8") as file:
        reports = [row["findings"] for row in csv.DictReader(file) if row["findings"]]
    case = make_task(tmp_path, "Normal.").public_case("s0")
    assert len(reports) > 1000
    assert not [report for report in reports if TRACK.plausible(case, report)]


def test_an_empty_reference_is_refused_before_a_run(tmp_path):
    with pytest.raises(TaskError, match=r"s0/report\.txt holds no words"):
        TRACK.ensure_scorable(make_task(tmp_path, "\n"))


def test_a_report_among_the_inputs_is_a_leak(tmp_path):
    case = make_task(tmp_path, "The heart is enlarged.").case("s0")
    assert TRACK.leak(case) is None
    (case.public / "notes.txt").write_text("FINDINGS: the heart is\nenlarged")
    assert "notes.txt" in TRACK.leak(case)


def test_the_paper_profile_is_refused_without_its_extra(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "radgraph" else find(n))
    task = make_task(tmp_path, "Normal.", more='profile = "Paper"')
    assert TRACK.profile(task.spec) == "paper"
    with pytest.raises(TaskError, match=r"radgraph.*pip install .*\[paper\]"):
        TRACK.ensure_scorable(task)


def test_the_controls_play_a_task_without_models(tmp_path):
    scored = play(make_task(tmp_path, "The lungs are clear."), tmp_path / "work", model=None)
    assert scored.metrics["finding_f1"] == 1
