import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracks.core.errors import TaskError
from tracks.detection.boxes import Box

ONE, TWO, ELSEWHERE = ("a", 10, 10, 30, 30), ("a", 50, 10, 70, 30), ("a", 10, 50, 30, 70)
ENTRY = dict(zip(("class", "x1", "y1", "x2", "y2"), ONE, strict=True))
POOLED = ("map", "coco_ap", "coco_ap50", "froc")


@pytest.fixture(scope="module")
def task(make_task):
    return make_task({"c0": [ONE], "c1": [TWO]})


def test_two_perfect_boxes_score_one_in_silence(task, submit, capsys):
    result = submit(task, {"c0": [ONE], "c1": [TWO]})
    assert [result.task_score, *(result.metrics[name] for name in POOLED)] == [1] * 5
    assert result.cases["c0"].metrics == {"hits": 1, "misses": 0, "false_positives": 0}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("outputs", [{}, {"c0": [], "c1": []}])
def test_no_detections_score_zero(task, submit, outputs):
    metrics = submit(task, outputs).metrics
    assert [metrics[name] for name in POOLED] == [0] * 4


def test_the_order_of_tied_boxes_in_a_file_does_not_matter(make_task, submit):
    task, boxes = make_task({"c0": [TWO]}), [(*TWO, 0.9), (*ONE, 0.9)]
    forward, backward = submit(task, {"c0": boxes}), submit(task, {"c0": boxes[::-1]})
    assert (forward.cases, forward.metrics["froc"]) == (backward.cases, backward.metrics["froc"])
    assert forward.task_score == backward.task_score == 0.5  # the miss has the lower x1


def test_ties_between_cases_go_by_case_id(task, submit):
    assert submit(task, {"c0": [ONE], "c1": [ELSEWHERE]}).task_score == 0.5
    assert submit(task, {"c0": [ELSEWHERE], "c1": [TWO]}).task_score == 0.25


def test_froc_reaches_the_lowest_score(task, submit):
    result = submit(task, {"c0": [(*ONE, 0.9), (*ELSEWHERE, 0.8)], "c1": [(*TWO, 0.7)]})
    at = result.metrics["froc_sensitivity"]
    assert (at["0.25"] + at["0.5"] + at["1"]) / 3 == pytest.approx(0.833, abs=5e-4)
    assert result.task_score == pytest.approx(1 / 2 + 1 / 2 * 2 / 3)


def test_an_iou_of_exactly_a_half_is_a_hit(make_task, submit):
    task = make_task({"c0": [("a", 0.1, 0.1, 20.1, 10.1)]})
    assert submit(task, {"c0": [("a", 0.1, 0.1, 10.1, 10.1)]}).task_score == 1
    assert submit(task, {"c0": [("a", 0.1, 0.1, 10.09, 10.1)]}).task_score == 0


def test_a_second_box_on_one_object_is_false(task, submit):
    result = submit(task, {"c0": [(*ONE, 0.9), (*ONE, 0.8)], "c1": [(*TWO, 0.7)]})
    assert result.task_score == pytest.approx(1 / 2 + 1 / 2 * 2 / 3)


def test_a_class_without_references_is_left_out(task, submit):
    result = submit(task, {"c0": [ONE, ("b", 1, 1, 9, 9)], "c1": [TWO]})
    assert (result.task_score, result.metrics["ap"]) == (1, {"a": 1})


def test_a_missing_case_has_no_boxes_and_scales_the_score(task, submit):
    assert submit(task, {"c0": [ONE]}).task_score == 0.25
    assert submit(task, {"c0": [ONE], "c1": []}).task_score == 0.5


def test_a_difficult_reference_is_neither_missed_nor_false(make_task, submit):
    task = make_task({"c0": [TWO, ENTRY | {"difficult": True}]})
    for boxes in ([TWO], [ONE, TWO]):
        metrics = submit(task, {"c0": boxes}).metrics
        assert [metrics[name] for name in POOLED] == [1] * 4


def test_with_nothing_to_find_a_false_alarm_still_costs(make_task, submit):
    task = make_task({"c0": [], "c1": []})
    assert submit(task, {"c0": [], "c1": []}).task_score == 1
    assert submit(task, {"c0": [], "c1": [ONE]}).task_score == 0.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_letter_case_and_encoding_do_not_matter(task, submit, encoding):
    entry = {key.upper(): value for key, value in ENTRY.items()} | {"CLASS": " A", "note": "x"}
    content = json.dumps({"Boxes": [entry]}).encode(encoding)
    assert submit(task, {"c0": content, "c1": [TWO]}).task_score == 1


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ([TWO, ("invented", *TWO[1:])], "box 2: unknown class 'invented'"),
        (b'{"boxes": [', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", 'list under "boxes"'),
        (b'{"boxes": [1], "boxes": []}', "twice"),
        ([("a", 70, 10, 50, 30)], "x1 must be below x2"),
        ([("a", 50, 10, float("nan"), 30)], "finite"),
        ([("a", 50, 10, 10**400, 30)], "finite"),
        ([("a", "50", 10, 70, 30)], "finite"),
        ([(*TWO, 90)], "between 0 and 1"),
        ([ENTRY | {"confidence": 0.2}], 'must be named "score"'),
        ([("a", 200, 10, 220, 30)], "outside the 100×80 image"),
        ([TWO] * 2001, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_output_is_invalid_with_its_reason(task, submit, output, reason):
    result = submit(task, {"c0": [ONE], "c1": output})
    assert (result.task_score, result.cases["c1"].status) == (0.25, "invalid")
    assert reason in result.cases["c1"].reason


def test_a_link_to_the_reference_is_invalid(task, submit):
    result = submit(task, {"c0": task.private / "c0/boxes.json"})
    assert (result.task_score, result.cases["c0"].status) == (0, "invalid")


def test_an_output_cannot_have_its_own_boxes_ignored(task, submit):
    flagged = ENTRY | {"crowd": True, "difficult": True, "ignore": "crowd"}
    assert submit(task, {"c0": [], "c1": [flagged, TWO]}).task_score == 0.25


@pytest.mark.parametrize(
    ("box", "cause"), [(("c", 1, 1, 5, 5), "unknown class"), (("a", 200, 1, 220, 5), "its centre")]
)
def test_a_bad_reference_is_the_tasks_fault(make_task, track, box, cause):
    with pytest.raises(TaskError, match=rf"c0/boxes\.json: box 1: {cause}"):
        track.ensure_scorable(make_task({"c0": [box]}))


JUNK = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3) | st.just([])
DAMAGE = st.dictionaries(st.sampled_from([*ENTRY, "score"]), JUNK, max_size=2)


@given(st.binary() | st.lists(DAMAGE.map(lambda damage: ENTRY | damage), max_size=3))
def test_no_malformed_output_scores_above_leaving_it_out(task, submit, output):
    result = submit(task, {"c0": output, "c1": [TWO]})
    json.dumps(result.model_dump(), allow_nan=False)
    assert 0 <= result.task_score <= 1
    if result.cases["c0"].status != "ok":
        assert result.metrics == submit(task, {"c1": [TWO]}).metrics


CROWDED = st.builds(
    lambda name, x, y, side: (name, x, y, x + side, y + side),
    st.sampled_from("ab"),
    *[st.integers(5, 8)] * 3,
)


@given(st.lists(CROWDED, max_size=6))
def test_the_references_score_one_however_they_overlap(make_task, submit, boxes):
    assert submit(make_task({"c0": boxes}), {"c0": boxes}).task_score == pytest.approx(1)


@pytest.mark.parametrize(
    ("boxes", "finding"),
    [
        ([], None),
        ([ONE, TWO], None),
        ([("a", 0.1, 0.1, 0.3, 0.4)], "fractions"),
        ([("a", 10, 10, 10.2, 40)], "thinner"),
        ([("a", -90, -90, 120, 120)], "outside"),
        ([("a", 0, 0, 100, 80)], "whole image"),
        ([("a", 10 + n / 10, 10, 30, 30) for n in range(12)], "not suppressed"),
    ],
)
def test_plausible_needs_only_the_image(task, track, boxes, finding):
    reason = track.plausible(task.public_case("c0"), tuple(Box(*row) for row in boxes))
    assert finding in reason if finding else reason is None


def test_references_in_fractions_are_refused(track, make_task):
    with pytest.raises(TaskError, match="must be pixels"):
        track.ensure_scorable(make_task({"c0": [("a", 0.1, 0.2, 0.5, 1.0)]}))
