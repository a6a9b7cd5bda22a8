"""What `prepare` does on every track: it checks what it made, and leaves out bad cases."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support.cli import medstage
from tests.tracks.segmentation.helpers import AFFINE, save, scan
from tracks.catalog.definitions import Definition
from tracks.catalog.prepare import SOURCES, prepare
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError

NOISE = np.random.default_rng(0).integers(0, 255, (80, 100), np.uint8)
REPORTS = ("Heart size is normal.", "Small left effusion.", "Right apical pneumothorax is seen.")


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(NOISE).save(path)
    return path


def block(x=2, side=3, label=1):
    mask = np.zeros((20, 20, 20), np.uint8)
    mask[x : x + side, 2 : 2 + side, 2 : 2 + side] = label
    return mask


def segmentation(source, masks):
    for n, mask in enumerate(masks):
        save(source / f"images/c{n}.nii.gz", scan(mask.shape))
        save(source / f"labels/c{n}.nii.gz", mask)
    return {"layout": "pairs", "labels": ("kidney", "tumour")}


def detection(source, lines):
    for n, line in enumerate(lines):
        picture(source / f"c{n}.png").with_suffix(".txt").write_text(line)
    return {"layout": "yolo", "labels": ("cyst", "mass")}


def enhancement(source, slices):
    for n, clean in enumerate(slices):
        for folder, values in (("reference", clean), ("input", clean + NOISE / 8.0 - 16)):
            (source / folder).mkdir(parents=True, exist_ok=True)
            np.save(source / folder / f"c{n}.npy", values)
    return {"layout": "pairs", "options": {"data_range": 255, "max_drift": 1e9}}


def table(source, heading, cells):
    rows = [f"{picture(source / f'c{n}.png').name},{cell}" for n, cell in enumerate(cells)]
    (source / "test.csv").write_text("\n".join([f"image,{heading}", *rows]))
    return {"layout": "table"}


def vqa(source, answers):
    return table(source, "question,answer", [f"Which organ?,{answer}" for answer in answers])


def report(source, texts):
    return table(source, "report", texts)


GOOD = {
    segmentation: [block(x) for x in (2, 5, 8)],
    detection: [f"0 {x} .5 .1 .1" for x in (0.2, 0.5, 0.8)],
    enhancement: [np.roll(NOISE, n, 0).astype(float) for n in range(3)],
    vqa: ["liver", "spleen", "kidney"],
    report: list(REPORTS),
}
every_track = pytest.mark.parametrize("track", GOOD, ids=lambda track: track.__name__)


@pytest.fixture
def made(tmp_path):
    def make(track, references, damage=None, options=None, leave_out=(), **keys):
        keys = track(tmp_path / "in", references) | keys
        keys["options"] = keys.get("options", {}) | (options or {})
        for path in (tmp_path / "in").rglob("c1.*") if damage else ():
            if path.suffix != ".txt" and path.parent.name not in ("labels", "reference"):
                damage(path)
        definition = Definition(id="t", track=track.__name__, **keys)
        return prepare(definition, tmp_path / "in", tmp_path / "out", leave_out=leave_out)

    return make


def warned(result, about):
    return [warning for warning in result.checked.warnings if about in warning]


@every_track
def test_the_references_score_1_and_a_sound_task_has_no_high_blind_score(made, track):
    checked = made(track, GOOD[track]).checked
    assert checked.reference_score == pytest.approx(1)
    blind = {what: score for what, score in checked.blind_scores.items() if "inputs" not in what}
    assert blind and max(blind.values()) < 0.5


@every_track
@pytest.mark.parametrize("damage", [lambda p: p.write_bytes(b"junk"), lambda p: p.unlink()])
def test_a_bad_case_stops_the_cohort_unless_it_may_be_left_out(made, tmp_path, track, damage):
    with pytest.raises(TaskError, match=r"c1.*--leave-out.*incomplete=skip"):
        made(track, GOOD[track], damage)
    result = made(track, GOOD[track], damage, {"Incomplete": "SKIP"})
    assert result.task.case_ids == ("case_001", "case_002")
    (cause,) = result.left_out.values()
    assert "c1" in cause
    assert json.loads((tmp_path / "out" / SOURCES).read_text())["left_out"] == result.left_out


@pytest.mark.parametrize("seed", range(3))
def test_the_next_case_takes_a_bad_ones_place(tmp_path, seed):
    keys = segmentation(tmp_path / "in", [block(2), block(label=9), block(8)])
    keys |= {"cases": 2, "options": {"incomplete": "skip"}}
    definition = Definition(id="t", track="segmentation", **keys)
    prepare(definition, tmp_path / "in", tmp_path / "out", seed)
    cases = json.loads((tmp_path / "out" / SOURCES).read_text())["cases"]
    assert (list(cases), sorted(cases.values())) == (["case_001", "case_002"], ["c0", "c2"])


def test_where_every_case_is_bad_the_cause_is_given(made):
    with pytest.raises(TaskError, match=r"No case remains after 2 bad.*the value 9"):
        made(segmentation, [block(label=9)] * 2, options={"incomplete": "skip"})


def test_named_cases_are_left_out_and_a_slip_is_refused(made):
    with pytest.raises(TaskError, match="names 'c9'"):
        made(segmentation, GOOD[segmentation], leave_out=["c9"])
    result = made(segmentation, GOOD[segmentation], lambda p: p.unlink(), leave_out=["c1", "c2"])
    assert (len(result.task.case_ids), sorted(result.left_out)) == (1, ["c1", "c2"])


@pytest.mark.parametrize(
    ("track", "references"),
    [
        (segmentation, [block() * 0] * 2),
        (segmentation, [block() * 0 + 1] * 2),
        (detection, ["", ""]),
        (enhancement, [np.zeros(NOISE.shape)] * 2),
        (vqa, ["N/A", "nan"]),
        (report, ["None.", "N/A"]),
    ],
)
def test_a_task_with_nothing_to_find_is_refused(made, tmp_path, track, references):
    with pytest.raises(TaskError, match="anything to find"):
        made(track, references)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("track", "references", "warning"),
    [
        (segmentation, [block() * 0] * 3 + [block()], "empty masks scores 0.75"),
        (segmentation, [block()] * 3, "one case's mask for all others scores 1.00"),
        # The same mask on a grid that is twice as fine.
        (segmentation, [block(), np.kron(block(), np.ones((2, 2, 2), "u1"))], "others scores 1.00"),
        # Dice of all 8,000 voxels with 18³ of them.
        (segmentation, [block(side=18)], "filled with 'kidney' scores 0.84"),
        (detection, ["0 .5 .5 .2 .2"] * 3, "one case's boxes for all others scores 1.00"),
        (enhancement, [np.pad([[90.0]], ((40, 39), (50, 49)))], "empty slices scores 0.9"),
        (vqa, ["Liver", "liver", "the liver.", "spleen"], "answer 'liver' scores 0.75"),
        (report, [REPORTS[0]] * 3, "one constant report scores 1.00"),
    ],
)
def test_a_blind_submission_that_scores_well_is_named(made, track, references, warning):
    assert warned(made(track, references), warning)


@pytest.mark.parametrize(("track", "label"), [(segmentation, "tumour"), (detection, "mass")])
def test_a_label_that_never_occurs_is_named(made, track, label):
    assert warned(made(track, GOOD[track]), f"No scored case has {label!r}.")


@pytest.mark.parametrize(
    ("track", "usual", "odd", "about"),
    [
        (segmentation, block(), block(side=9), "27 times the median"),
        (segmentation, block(), block(x=15), "The place of 'kidney'"),
        (detection, "0 .3 .3 .1 .1", "0 .3 .3 .4 .4", "16 times the median"),
        (detection, "0 .3 .3 .1 .1", "0 .3 .8 .1 .1", "The place of 'cyst'"),
        (enhancement, NOISE * 1.0, NOISE / 10, "0.1 times the median"),
        (report, REPORTS[0], " ".join([REPORTS[0]] * 10), "10 times the median"),
    ],
)
def test_a_case_far_from_the_rest_is_named(made, track, usual, odd, about):
    (warning,) = warned(made(track, [usual] * 5 + [odd]), about)
    assert "c5" in warning and "c0" not in warning


def test_a_case_that_is_only_stored_the_other_way_round_is_not_named(tmp_path):
    keys = segmentation(tmp_path / "in", [block()] * 6)
    for name, voxels in (("images", scan((20, 20, 20))), ("labels", block()[::-1])):
        save(tmp_path / f"in/{name}/c5.nii.gz", voxels, AFFINE * [-1, 1, 1, 1])
    definition = Definition(id="t", track="segmentation", **keys)
    assert not warned(prepare(definition, tmp_path / "in", tmp_path / "out"), "far from")


def test_a_scorer_that_denies_its_references_1_is_exposed(made, monkeypatch):
    track = get_track("vqa")
    monkeypatch.setattr(type(track), "pool", lambda *given: (0.5, {}))
    assert warned(made(vqa, GOOD[vqa]), "The references themselves score 0.500")


def test_a_reference_that_no_output_could_equal_is_a_bad_case(made):
    crowded = "\n".join(f"0 {0.1 + n / 3000} .5 .1 .1" for n in range(2001))
    with pytest.raises(TaskError, match=r"c0\.txt.*invalid as an output: 2,001 boxes"):
        made(detection, [crowded])


def test_the_command_reads_a_list_and_reports_its_check(tmp_path):
    vqa(tmp_path / "in", ["yes", "yes", "no", "no", "yes"])
    (tmp_path / "bad.txt").write_text("c2.png\r\n\r\n", encoding="utf-8-sig")
    given = ["--track", "vqa", "--layout", "table", "--source", tmp_path / "in", "--json"]
    more = ["--leave-out", tmp_path / "bad.txt", "--out", tmp_path / "out"]
    done = medstage("prepare", "t", *given, *more)
    document = json.loads(done.stdout)
    assert (document["cases"], document["reference_score"]) == (4, 1)
    assert document["blind_scores"] == {"the constant answer 'yes'": 0.75}
    assert document["warnings"][0] in done.stderr
