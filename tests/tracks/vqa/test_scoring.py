import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.controls import play
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError
from tracks.core.evaluate import check_output, score_submission

TRACK = get_track("vqa")
ROWS = (
    ("Is there a mass?", "yes"),
    ("Is there a cyst?", "Yes"),
    ("Where is it?", "left upper lobe"),
    ("Which organ?", "B", {"A": "liver", "B": "spleen"}),
    ("How many?", 2),
)


def submit(folder, *answers):
    for number, answer in enumerate(answers):
        if answer is not None:
            raw = answer if isinstance(answer, bytes) else json.dumps({"answer": answer}).encode()
            (folder / f"q{number}").mkdir(parents=True, exist_ok=True)
            (folder / f"q{number}/answer.json").write_bytes(raw)
    return folder


def test_metrics_by_hand(make_task, tmp_path):
    outputs = submit(tmp_path / "out", True, "no", "left lower lobe", "\x1b[32mspleen\x1b[0m", None)
    scored = score_submission(TRACK, make_task(*ROWS), outputs)
    assert scored.task_score == 2 / 5
    assert scored.cases["q4"].status == "missing"
    assert scored.metrics == pytest.approx(
        {
            "accuracy": 2 / 5,
            "closed_accuracy": 2 / 3,
            "open_accuracy": 0,
            "token_f1": (1 + 2 / 3 + 1) / 5,
            "open_token_f1": 1 / 3,
            "majority_score": 2 / 5,
            "closed_questions": 3,
            "open_questions": 2,
        }
    )


def test_the_references_score_one(make_task):
    task = make_task(*ROWS)
    assert score_submission(TRACK, task, task.private).task_score == 1


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"answer": "yes"', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'"yes"', "not a JSON object"),
        (b'[["answer", "yes"]]', "not a JSON object"),
        (b'{"predicted_answer": "yes"}', "no key `answer`"),
        (b'{"answer": ["yes", "no"]}', "one string or number"),
        (b'{"answer": null}', "one string or number"),
        (b'{"answer": NaN}', "one string or number"),
        (b'{"answer": " "}', "empty"),
        (b'{"answer": "no", "Answer": "yes"}', "twice"),
        (b'{"answer": "%s"}' % (b"yes " * 1001), "limit is 4,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_answer_is_invalid(make_task, tmp_path, raw, reason):
    case = score_submission(TRACK, make_task(ROWS[0]), submit(tmp_path / "out", raw)).cases["q0"]
    assert (case.status, case.score) == ("invalid", 0)
    assert reason in case.reason


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_answer_as_windows_saves_it(make_task, tmp_path, encoding):
    raw = '{\r\n"Answer": "45°", "model": "x"}\r\n'.encode(encoding)
    task = make_task(("Which angle?", "45 degrees"))
    assert score_submission(TRACK, task, submit(tmp_path / "out", raw)).task_score == 1


def test_a_link_to_the_reference_is_invalid(make_task, tmp_path):
    task = make_task(ROWS[0])
    (tmp_path / "out/q0").mkdir(parents=True)
    (tmp_path / "out/q0/answer.json").symlink_to(task.private / "q0/answer.json")
    assert score_submission(TRACK, task, tmp_path / "out").cases["q0"].status == "invalid"


def test_no_output_crashes_or_scores_while_invalid(make_task, tmp_path):
    task = make_task(*ROWS)
    values = st.recursive(
        st.none() | st.floats() | st.text(st.characters()), st.lists, max_leaves=3
    )

    @settings(suppress_health_check=[HealthCheck.too_slow])
    @given(st.binary() | values.map(lambda value: json.dumps({"answer": value}).encode()))
    def holds(raw):
        outputs = submit(tmp_path / "out", *[raw] * len(ROWS))
        scored = score_submission(TRACK, task, outputs)
        json.dumps(scored.model_dump(), allow_nan=False)
        assert all(case.score == 0 for case in scored.cases.values() if case.status != "ok")
        check = check_output(TRACK, task.public_case("q3"), outputs, "q3/answer.json")
        assert check.status == scored.cases["q3"].status

    holds()


@pytest.mark.parametrize(
    ("row", "answer", "complaint", "trivial"),
    [
        (0, "No.", None, None),
        (2, "none", None, None),
        (3, "A", None, None),
        (0, "<s> yes </s>", "special tokens", None),
        (0, "liver", "yes or no", None),
        (2, "N/A", "placeholder", "empty"),
        (2, "fallback: lung", "placeholder", "empty"),
        (2, "Where is it?", "repeats the question", "copy"),
        (2, "word " * 61, "over 60 words", None),
        (3, "1", "exactly one", None),
    ],
)
def test_plausibility(make_task, tmp_path, row, answer, complaint, trivial):
    case = make_task(ROWS[row]).public_case("q0")
    check = check_output(TRACK, case, submit(tmp_path / "out", answer), "q0/answer.json")
    assert (check.status, check.trivial) == ("ok", trivial)
    assert complaint in check.implausible if complaint else check.implausible is None


@pytest.mark.parametrize("reference", ["b", "(B)", "B. Spleen", "Option B", "Answer: B", "Spleen"])
def test_a_reference_may_name_its_option_in_several_ways(make_task, tmp_path, reference):
    task = make_task(("Which?", reference, {"A": "liver", "B": "spleen"}))
    assert score_submission(TRACK, task, submit(tmp_path / "out", "B")).task_score == 1


def test_a_small_number_matches_its_written_form(make_task, tmp_path):
    task = make_task(("How much?", "0.00001"))
    assert score_submission(TRACK, task, submit(tmp_path / "out", 0.00001)).task_score == 1


@pytest.mark.parametrize("reference", ["C", "Hemophilia A", "A. spleen", "A large spleen"])
def test_a_reference_that_names_no_option_is_refused_before_a_run(make_task, reference):
    task = make_task(("Which?", reference, {"A": "liver", "B": "spleen"}))
    with pytest.raises(TaskError, match=r"q0/answer\.json.*not one of A, B"):
        TRACK.ensure_scorable(task)


def test_a_missing_image_is_refused_before_a_run(make_task):
    task = make_task(ROWS[0])
    (task.public / "q0/scan.png").unlink()
    with pytest.raises(TaskError, match=r"scan\.png' is missing"):
        TRACK.ensure_scorable(task)


def test_leaks(make_task):
    task = make_task(("Which organ? Answer: the liver", "liver"), ("Liver or spleen?", "liver"))
    assert [bool(TRACK.leak(case)) for case in task.cases()] == [True, False]
    (task.public / "q1/question.json").write_text('{"question": "Which?", "label": "liver"}')
    with pytest.raises(TaskError, match=r"gives away its answer.* Remove `label`"):
        TRACK.ensure_scorable(task)
    (task.public / "q1/question.json").write_text('{"question": "Which?", "label": "abdomen"}')
    TRACK.ensure_scorable(task)


def test_the_controls_play_a_task_without_models(make_task, tmp_path):
    scored = play(make_task(*ROWS), tmp_path / "work", model=None)
    assert {case.status for case in scored.cases.values()} == {"ok"}
