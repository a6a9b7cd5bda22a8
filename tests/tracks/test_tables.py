"""Tables as data sets and spreadsheets save them. The rows are made up; the layouts are theirs."""

import base64
import csv
import io
import json

import pytest
from PIL import Image

from tracks.catalog.definitions import Definition
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError


def png(shade=90):
    buffer = io.BytesIO()
    Image.new("L", (8, 8), shade).save(buffer, "PNG")
    return buffer.getvalue()


def table(*rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


@pytest.fixture
def prepared(tmp_path):
    def make(files, track="vqa", layout="table", **options):
        for name, content in ({"a.png": png()} | files).items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        own = Definition(id="own", track=track, layout=layout, options=options)
        return prepare(own, tmp_path / "in", tmp_path / "out")

    return make


def questions(done):
    found = {}
    for case in done.task.cases():
        asked = json.loads((case.public / "question.json").read_text())
        answer = json.loads((case.private / "answer.json").read_text())["answer"]
        shades = [Image.open(case.public / name).getpixel((0, 0)) for name in asked["images"]]
        found[asked["question"]] = (asked.get("options"), answer, shades)
    return found


def reports(done):
    return {
        (case.private / "report.txt").read_text().strip(): [
            Image.open(path).getpixel((0, 0)) for path in sorted(case.public.glob("images/*"))
        ]
        for case in done.task.cases()
    }


ORGANS = {"A": "Liver", "B": "Spleen"}
HEADER = ("image", "question", "answer")


@pytest.mark.parametrize(
    "cell",
    [
        "['Liver', 'Spleen']",
        "['Liver'\n 'Spleen']",
        "('A. Liver', 'B. Spleen')",
        "{'A': 'A: Liver', 'B': '(B) Spleen'}",
        '[{"letter": "A", "content": "Liver"}, {"letter": "B", "content": "Spleen"}]',
        "A. Liver\nB. Spleen",
        "(A) Liver, (B) Spleen",
    ],
)
def test_options_in_one_cell(prepared, cell):
    done = prepared({"t.csv": table((*HEADER, "options"), ("a.png", "Which?", "['B']", cell))})
    assert questions(done) == {"Which?": (ORGANS, "B", [90])}


def test_a_name_that_looks_like_a_letter_stays(prepared):
    rows = table((*HEADER, "A", "B"), ("a.png", "Which?", "B", "E. coli", "B. cereus"))
    assert questions(prepared({"t.csv": rows}))["Which?"][0] == {"A": "E. coli", "B": "B. cereus"}


@pytest.mark.parametrize(("answer", "label"), [("Spleen", ""), (" B:Spleen ", ""), ("splen", "B")])
def test_pmc_vqa(prepared, answer, label):
    header = ("Figure_path", "Question", "Answer", "Choice A", "Choice B", "Answer_label")
    rows = table(header, ("a.png", " Which? ", answer, " A:Liver ", " B: Spleen ", label))
    assert questions(prepared({"test.csv": rows})) == {"Which?": (ORGANS, "B", [90])}


def test_vlmevalkit(prepared):
    dark, light = (base64.b64encode(png(shade)).decode() for shade in (10, 200))
    rows = table(
        ("index", "hint", "question", "A", "B", "answer", "image", "image_path"),
        (1, "", "One?", "Liver", "Spleen", "A", dark, "1.jpg"),
        (2, "A CT.", "Two?", "Liver", "Spleen", "B", 1, "2.jpg"),
        (3, "", "Three?", "", "", "left", [light, f"data:image/png;base64,{dark}"], ""),
        separator="\t",
    )
    assert questions(prepared({"t.tsv": rows})) == {
        "One?": (ORGANS, "A", [10]),
        "Hint: A CT.\nTwo?": (ORGANS, "B", [10]),
        "Three?": (None, "left", [200, 10]),
    }


@pytest.mark.parametrize("cell", ["QUJD" * 9000, "a-b " * 9000, "a/b " * 9000], ids=range(3))
def test_an_error_never_quotes_a_huge_cell(prepared, cell):
    with pytest.raises(TaskError, match=r"t\.csv, line 2") as raised:
        prepared({"t.csv": table(HEADER, (cell, "Which?", "liver"))})
    assert len(str(raised.value)) < 1700


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(("split", "scored"), [("test", "Clear."), ("validation", "Edema.")])
def test_r2gen_is_scored_on_its_declared_split(prepared, indent, split, scored):
    texts = {"train": "Mass.", "val": "Edema.", "test": "Clear."}
    rows = {key: [{"report": text, "image_path": [f"{key}/0.png"]}] for key, text in texts.items()}
    files = {f"images/{key}/0.png": png() for key in texts}
    files["annotation.json"] = json.dumps(rows, indent=indent)
    assert reports(prepared(files, "report", split=split)) == {scored: [90]}


ROW = {"image": "a.png", "question": "Which?", "answer": "liver"}


@pytest.mark.parametrize(
    "document", [ROW, {"7": ROW}, {"info": {"year": 1}, "data": [ROW]}, {"test": {"7": ROW}}]
)
def test_rows_in_a_json_object(prepared, document):
    assert questions(prepared({"t.json": json.dumps(document)})) == {
        "Which?": (None, "liver", [90])
    }


def test_a_rows_own_split_outranks_its_key(prepared):
    rows = {"train": [ROW | {"question": "Other?"}], " ": [ROW | {"split": "test"}]}
    assert list(questions(prepared({"t.json": json.dumps(rows)}))) == ["Which?"]


@pytest.mark.parametrize("name", ["b.dcm.png", "b.dcm", "B"])
def test_an_image_with_a_double_suffix(prepared, name):
    done = prepared({"t.csv": table(HEADER, (name, "Which?", "liver")), "b.dcm.png": png(7)})
    assert questions(done)["Which?"][2] == [7]


def test_kaggles_iu_xray(prepared):
    views = [(1, "1_b.dcm.png", "Lateral"), (1, "1_a.dcm.png", "Frontal")]
    files = {
        "indiana_reports.csv": table(("uid", "image", "findings"), (1, "Xray Chest", "Clear.")),
        "indiana_projections.csv": table(("uid", "filename", "projection"), *views),
        "images/images_normalized/1_a.dcm.png": png(1),
        "images/images_normalized/1_b.dcm.png": png(2),
    }
    assert reports(prepared(files, "report", "openi")) == {"Clear.": [1, 2]}


POLISH = ("Który narząd jest powiększony? Czy widać złamanie żeber?", "śledziona")


@pytest.mark.parametrize(
    ("row", "encoding", "options", "told"),
    [
        (POLISH, "cp1250", {}, "as windows-1250, not UTF-8. That is a guess"),
        (("哪个器官增大", "肝脏"), "gbk", {}, "as gb18030, not UTF-8. That is a guess"),
        (("Größe der Läsion?", "12 µm"), "cp1252", {}, "That is a guess"),
        (("Which?", "č"), "cp1250", {"encoding": "cp1250"}, "as cp1250, not UTF-8."),
        (POLISH, "utf-16", {}, "as utf-16le, not UTF-8."),
        (POLISH, "utf-8", {"encoding": "gbk"}, "Read 1 questions"),
    ],
)
def test_an_encoding_is_read_and_named(prepared, row, encoding, options, told):
    done = prepared({"t.csv": table(HEADER, ("a.png", *row)).encode(encoding)}, **options)
    assert questions(done) == {row[0]: (None, row[1], [90])}
    assert told in done.notes[0]


@pytest.mark.parametrize(("named", "told"), [("ascii", "UTF-8 or ascii"), ("hex", "Unknown enc")])
def test_a_wrong_encoding_is_refused(prepared, named, told):
    with pytest.raises(TaskError, match=told):
        prepared({"t.csv": table(HEADER, ("a.png", *POLISH)).encode("cp1250")}, encoding=named)
