"""Open-i is read from its real files; the others from made-up copies of their layouts."""

import gzip
import json
import shutil

import pytest
from PIL import Image

from tests.support.controls import play
from tests.support.needs import sample
from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError

MIMIC_REPORT = """\
                                 FINAL REPORT
 INDICATION:  ___ with cough

 FINDINGS:

 There is no focal
 consolidation.

 IMPRESSION:  Normal.
"""


def write(path, content=None, shade=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("L", (12, 10), shade).save(path, comment="Jane Doe")
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def prepared(folder, name=None, layout=None, **options):
    """Each reference with the shades of its views, and the notes."""
    definition = (
        find_definition(name) if name else Definition(id="x", track="report", layout=layout)
    )
    definition = definition.model_copy(update={"options": definition.options | options})
    done = prepare(definition, folder / "in", folder / "out")
    found = {}
    for case in done.task.cases():
        views = sorted(case.public.glob("images/*"))
        assert not any(b"Jane" in view.read_bytes() for view in views)
        shades = [Image.open(view).convert("L").getpixel((0, 0)) for view in views]
        found[(case.private / "report.txt").read_text().strip()] = shades
    return found, " ".join(done.notes)


def test_iu_xray_prepares_and_plays(tmp_path):
    done = prepare(find_definition("iu-xray"), sample("data/iu_xray"), tmp_path / "task")
    assert (len(done.task.case_ids), done.aside) == (3, 2)
    assert "CXR25_IM-1024-3001.png" in " ".join(done.notes)
    assert (done.task.spec.sandbox.gpus, done.task.spec.sandbox.requirements) == (0, ())
    scored = play(done.task, tmp_path / "work", model="rowan")
    assert {case.status for case in scored.cases.values()} == {"ok"}
    assert scored.task_score > 0
    (caution,) = [note for note in done.notes if note.startswith("The sample is too small")]
    assert f"rowan scores {scored.task_score:.3f}" in caution and "the same output" in caution


@pytest.fixture
def open_i(tmp_path):
    return shutil.copytree(sample("data/iu_xray"), tmp_path / "in", copy_function=shutil.copyfile)


def test_open_i_gives_the_chosen_section_with_both_views(tmp_path, open_i):
    found, _ = prepared(tmp_path, layout="openi", section="Impression")
    assert len(found["No acute pulmonary findings."]) == 2


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("NLMCXR_png/CXR303_IM-1404-1001.png", None, r"303\.xml lists CXR303_IM-1404-1001\.png"),
        ("NLMCXR_png/CXR303_IM-1404-1001.png", b"\x89PNG", r"Cannot read the image .*CXR303"),
        ("ecgen-radiology/303.xml", None, r"CXR303_IM-1404-1001\.png has no XML report"),
        ("ecgen-radiology/303.xml", b"<eCitation>", r"303\.xml is not valid XML"),
        ("ecgen-radiology/303.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><a/>', "not valid XML"),
    ],
)
def test_a_partial_open_i_download_names_the_file(tmp_path, open_i, file, content, message):
    (open_i / file).parent.chmod(0o755)
    (open_i / file).unlink()
    if content:
        write(open_i / file, content)
    with pytest.raises(TaskError, match=message):
        prepared(tmp_path, layout="openi")
    assert not (tmp_path / "out").exists()


def mimic(folder):
    rows = ["a,51,10,test", "b,51,10,test", "c,52,10,test", "d,53,11,train"]
    table = "dicom_id,study_id,subject_id,split\n" + "\n".join(rows)
    write(folder / "in/jpg/mimic-cxr-2.0.0-split.csv.gz", gzip.compress(table.encode()))
    for image in ("s51/a", "s51/b", "s52/c"):
        write(folder / f"in/jpg/files/p10/p10/{image}.jpg")
    write(folder / "in/reports/files/p10/p10/s51.txt", MIMIC_REPORT)
    write(folder / "in/reports/files/p10/p10/s52.txt", " IMPRESSION: Stable.")
    write(folder / "in/reports/files/p11/p11/s53.txt", " FINDINGS: Edema.")


def test_mimic_cxr_scores_the_findings_of_the_test_split(tmp_path):
    mimic(tmp_path)
    found, notes = prepared(tmp_path, "mimic-cxr")
    assert found == {"There is no focal consolidation.": [100, 100]}
    assert "without findings: 1 (p10/s52)" in notes
    assert "restricted = true" in (tmp_path / "out/task.toml").read_text()


def test_a_missing_mimic_image_is_named_unless_a_partial_download_is_meant(tmp_path):
    mimic(tmp_path)
    (tmp_path / "in/jpg/files/p10/p10/s52/c.jpg").unlink()
    with pytest.raises(TaskError, match=r"lacks the image p10/s52/c\.jpg"):
        prepared(tmp_path, "mimic-cxr")
    assert "not fully downloaded: 1" in prepared(tmp_path, "mimic-cxr", incomplete="skip")[1]


def test_a_misspelt_split_does_not_drop_a_study(tmp_path):
    table = "dicom_id,study_id,subject_id,split\na,51,10,test\nb,52,10,tset"
    write(tmp_path / "in/mimic-cxr-2.0.0-split.csv", table)
    with pytest.raises(TaskError, match="line 3: the split 'tset'"):
        prepared(tmp_path, "mimic-cxr")


def test_flat_mimic_files_are_grouped_by_study(tmp_path):
    for view in "ab":
        write(tmp_path / f"in/p10_p10000032_s50414267_{view}.jpg")
        write(tmp_path / f"in/p10_p10000032_s50414267_{view}.txt", MIMIC_REPORT)
    found, _ = prepared(tmp_path, "mimic-cxr", section="both")
    assert found == {"There is no focal consolidation.\n\nNormal.": [100, 100]}


def test_chexpert_plus_makes_one_case_of_a_study_frontal_first(tmp_path):
    table = """\
path_to_image,frontal_lateral,deid_patient_id,report,section_findings,split
valid/patient1/study1/view1_lateral.jpg,Lateral,patient1,All,"Mild,\nedema.",valid
valid/patient1/study1/view2_frontal.jpg,Frontal,patient1,All,"Mild,\nedema.",valid
valid/patient2/study1/view1_frontal.jpg,Frontal,patient2,All,,valid
train/patient3/study1/view1_frontal.jpg,Frontal,patient3,All,Clear.,train
"""
    write(tmp_path / "in/df_chexpert_plus_240401.csv", table)
    write(tmp_path / "in/PNG/valid/patient1/study1/view1_lateral.png", shade=10)
    write(tmp_path / "in/PNG/valid/patient1/study1/view2_frontal.png", shade=20)
    found, notes = prepared(tmp_path, "chexpert-plus")
    assert found == {"Mild, edema.": [20, 10]}
    assert "rows without text: 1" in notes


def test_pathcap(tmp_path):
    rows = [{"img": "a.png", "caption": "H&E, ×400."}, {"img": "a.png", "caption": "Again."}]
    write(tmp_path / "in/data.json", json.dumps(rows))
    write(tmp_path / "in/images/a.png")
    found, notes = prepared(tmp_path, "pathcap-100")
    assert found == {"H&E, ×400.": [100]}
    assert "further captions of an image: 1" in notes


def test_the_authors_staged_folders(tmp_path):
    write(tmp_path / "in/public/CXR0001/manifest.json", '{"image_files": ["01.jpg", "02.jpg"]}')
    write(tmp_path / "in/public/CXR0001/images/01.jpg")
    write(tmp_path / "in/private/CXR0001/report.txt", MIMIC_REPORT)
    with pytest.raises(TaskError, match=r"lacks the image '02\.jpg'"):
        prepared(tmp_path, layout="automedbench")
    write(tmp_path / "in/public/CXR0001/images/02.jpg")
    write(tmp_path / "in/public/CXR0001/images/Thumbs.db", "left by Windows")
    found, _ = prepared(tmp_path, layout="automedbench")
    assert found == {"There is no focal consolidation.": [100, 100]}


def test_a_line_break_that_ends_a_negation_is_kept(tmp_path):
    write(tmp_path / "in/a.png")
    write(tmp_path / "in/r.csv", 'image,report\na.png,"No  pneumothorax\r\nEffusion"')
    assert list(prepared(tmp_path, layout="table")[0]) == ["No pneumothorax\nEffusion"]
