"""VQA-RAD is read from its real files; the others from made-up copies of their layouts."""

import io
import json
import sys

import pytest
from PIL import Image

from tests.support.controls import play
from tests.support.needs import need_module, sample
from tests.tracks.helpers import complaints
from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError


def jpeg(shade=100):
    buffer = io.BytesIO()
    Image.new("RGB", (12, 10), (shade,) * 3).save(buffer, "JPEG", comment="Jane Doe")
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def write_parquet(path, rows):
    need_module("pyarrow")
    import pyarrow
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def prepared(folder, name=None, layout="table", **options):
    """Each question's text, with its public and its private JSON."""
    own = Definition(id="own", track="vqa", layout=layout, options=options)
    task = prepare(find_definition(name) if name else own, folder / "in", folder / "out").task
    assert not any(b"Jane" in path.read_bytes() for path in task.public.glob("*/*"))
    found = [
        (json.loads((c.public / "question.json").read_text()), c.private / "answer.json")
        for c in task.cases()
    ]
    return {q.pop("question"): q | json.loads(path.read_text()) for q, path in found}


def test_vqa_rad_scores_test_questions_of_patients_not_set_aside(tmp_path):
    source = sample("data/vqa_rad")
    done = prepare(find_definition("vqa-rad"), source, tmp_path / "task")
    task = done.task
    rows = json.loads((source / "VQA_RAD Dataset Public.json").read_text())
    rows = {f"{row['image_name']} {row['qid']}": row for row in rows}
    names = json.loads((task.private / "sources.json").read_text())
    scored = [rows[name] for name in names["cases"].values()]
    assert len(scored) > 30
    assert all(row["phrase_type"].startswith("test") for row in scored)
    assert not {row["image_name"] for row in scored} & {n.split()[0] for n in names["aside"]}
    assert not any(complaints(task, task.private))
    assert (task.spec.sandbox.gpus, task.spec.sandbox.requirements) == (0, ())

    result = play(task, tmp_path / "work", model="birch")
    closed = sum(row["answer_type"].strip() == "CLOSED" for row in scored)
    assert result.metrics["closed_questions"] == closed
    assert result.task_score > 0.15
    (caution,) = [note for note in done.notes if note.startswith("The sample is too small")]
    majority = result.metrics["majority_score"]
    assert f"scores {result.task_score:.3f}, and one output for all cases {majority:.3f}" in caution
    assert not any(complaints(task, tmp_path / "work/outputs"))


@pytest.mark.parametrize("pattern", [".", "**.csv"])
def test_a_malformed_glob_is_explained(tmp_path, pattern):
    (tmp_path / "in").mkdir()
    with pytest.raises(TaskError, match="--set table="):
        prepared(tmp_path, table=pattern)


def test_slake_keeps_the_english_test_questions(tmp_path):
    row = {"img_name": "xmlab1/source.jpg", "answer_type": "CLOSED", "q_lang": "en"}
    chinese = {**row, "qid": 2, "q_lang": "zh", "question": "哪里?", "answer": "肺"}
    write(tmp_path / "in/test.json", [{**row, "qid": 1, "question": "Q", "answer": "CT"}, chinese])
    write(tmp_path / "in/train.json", [{**row, "qid": 3, "question": "T", "answer": "No"}])
    write(tmp_path / "in/imgs/xmlab1/source.jpg", jpeg())
    wanted = {"Q": {"images": ["image_1.png"], "answer": "CT", "closed": True}}
    assert prepared(tmp_path, "slake") == wanted


def pathvqa(folder, shards):
    for name in shards:
        row = {"image": {"bytes": jpeg(), "path": None}, "question": name[:10], "answer": "yes"}
        write_parquet(folder / f"in/data/{name}-e9adadb4.parquet", [row])


def test_pathvqa_reads_every_shard_of_the_test_split(tmp_path):
    pathvqa(tmp_path, ["test-00000-of-00002", "test-00001-of-00002", "train-00000-of-00001"])
    assert set(prepared(tmp_path, "pathvqa")) == {"test-00000", "test-00001"}


def test_a_missing_shard_is_named(tmp_path):
    pathvqa(tmp_path, ["test-00000-of-00002"])
    with pytest.raises(TaskError, match="test-00001-of-00002"):
        prepared(tmp_path, "pathvqa")
    assert not (tmp_path / "out").exists()


def test_parquet_that_is_cut_short_or_cannot_be_read(tmp_path, monkeypatch):
    need_module("pyarrow")
    write(tmp_path / "in/test.parquet", b"version https://git-lfs")
    with pytest.raises(TaskError, match=r"test\.parquet is not a whole Parquet file"):
        prepared(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(TaskError, match=r"pip install .*\[parquet\]"):
        prepared(tmp_path)


def test_medframeqa_keeps_its_frames_in_order(tmp_path):
    row = {"question": "Q", "options": ["liver", "spleen"], "correct_answer": "B", "image_3": None}
    row |= {"image_2": {"bytes": jpeg(200)}, "image_1": {"bytes": jpeg(20)}, "image_url": ["x"]}
    write_parquet(tmp_path / "in/data/test-00000-of-00001.parquet", [row])
    assert prepared(tmp_path, "medframeqa")["Q"] == {
        "images": ["image_1.png", "image_2.png"],
        "options": {"A": "liver", "B": "spleen"},
        "answer": "B",
    }
    with Image.open(tmp_path / "out/public/case_001/image_1.png") as first:
        assert first.getpixel((0, 0)) == (20, 20, 20)


def test_medxpertqa(tmp_path):
    row = {"id": "MM-1", "question": "Q", "options": {"A": "x", "B": "y"}, "label": "A"}
    write(tmp_path / "in/MM/test.jsonl", {**row, "images": ["MM-1-a.jpeg"]})
    write(tmp_path / "in/Text/test.jsonl", row)
    write(tmp_path / "in/images/MM-1-a.jpeg", jpeg())
    assert prepared(tmp_path, "medxpertqa-mm")["Q"]["answer"] == "A"
    with pytest.raises(TaskError, match="several tables"):
        prepare(Definition(id="x", track="vqa", layout="table"), tmp_path / "in", tmp_path / "x")


def test_a_spreadsheet_with_a_column_per_option(tmp_path):
    text = "My questions\r\nImage;Question;Option A;Option B;Option C;Answer;Split\r\n\r\n"
    text += "Scans\\A.JPG;Größe?;2,5 cm;25 cm;;25 cm;Test.\r\nScans\\a.jpg;Open?;;;;liver\r\n"
    write(tmp_path / "in/questions.csv", text.encode("utf-8-sig"))
    write(tmp_path / "in/Scans/a.jpg", jpeg())
    found = prepared(tmp_path)
    assert found["Größe?"]["options"] == {"A": "2,5 cm", "B": "25 cm"}
    assert (found["Größe?"]["answer"], found["Open?"]["answer"]) == ("B", "liver")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.jpg"}, r"line 1 names the image 'gone\.jpg'"),
        ({"image": "../a.jpg"}, "relative to the folder"),
        ({"image": "q.jsonl"}, "Cannot read the image"),
        ({"answer": None}, "line 1: no `answer`"),
        ({"answer": ["a", "b"]}, "one text or number"),
        ({"options": ["x", "y"], "answer": "C"}, "not one of A, B"),
        ({"options": ["x", "y"], "answer": 1}, "first_option"),
        ({"options": ["2", "1"], "answer": 1}, "first_option"),
        ({"question": "Which? Answer: yes"}, "gives away its answer"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    write(tmp_path / "in/q.jsonl", {"image": "a.jpg", "question": "Q", "answer": "yes"} | change)
    write(tmp_path / "in/a.jpg", jpeg())
    with pytest.raises(TaskError, match=message):
        prepared(tmp_path)


def test_a_split_has_several_spellings(tmp_path):
    rows = [
        {"image": "a.jpg", "question": split, "answer": "yes", "split": split}
        for split in ("Validation", "val", "train")
    ]
    write(tmp_path / "in/q.json", rows)
    write(tmp_path / "in/a.jpg", jpeg())
    assert set(prepared(tmp_path, split="valid")) == {"Validation", "val"}


def test_answers_that_are_positions(tmp_path):
    row = {"image": "a.jpg", "question": "Q", "choices": ["(A) x", "(B) y"], "answer": 1}
    write(tmp_path / "in/q.json", [row])
    write(tmp_path / "in/a.jpg", jpeg())
    found = prepared(tmp_path, first_option="0")["Q"]
    assert (found["options"], found["answer"]) == ({"A": "x", "B": "y"}, "B")


def test_the_authors_staged_folders(tmp_path):
    cases = {
        "a": ({"image_paths": ["i.jpg"]}, {"answer_label": None, "answer_text": "liver"}),
        "b": ({"images": ["i.jpg"], "options": {"A": "x", "B": "y"}}, {"answer_label": "B"}),
    }
    for name, (question, answer) in cases.items():
        write(tmp_path / f"in/public/{name}/question.json", {"question": name, **question})
        write(tmp_path / f"in/public/{name}/i.jpg", jpeg())
        write(tmp_path / f"in/private/{name}/answer.json", answer)
    found = prepared(tmp_path, layout="automedbench")
    assert (found["a"]["answer"], found["b"]["answer"]) == ("liver", "B")
    (tmp_path / "in/private/c").mkdir()
    staged = Definition(id="x", track="vqa", layout="automedbench")
    with pytest.raises(TaskError, match=r"public/c/question\.json"):
        prepare(staged, tmp_path / "in", tmp_path / "x")


@pytest.mark.parametrize(
    ("columns", "answer"),
    [("option_1,option_2", "2.0"), ("opa,opb", "B"), ("Answer A,Answer B", "2")],
)
def test_options_in_columns_are_not_lost(tmp_path, columns, answer):
    write(tmp_path / "in/a.jpg", jpeg())
    write(tmp_path / "in/q.csv", f"image,question,{columns},answer\na.jpg,Q,2,5,{answer}".encode())
    case = prepared(tmp_path, first_option=1)["Q"]
    assert (case["options"], case["answer"]) == ({"A": "2", "B": "5"}, "B")


@pytest.mark.parametrize(
    ("cells", "told"),
    [({"answer": "", "label": "chest"}, "no `answer`"), ({"split": "val"}, "--set split=")],
)
def test_a_row_that_cannot_be_scored_is_explained(tmp_path, cells, told):
    write(tmp_path / "in/q.json", [{"question": "Q", "image": "a.jpg", "answer": "x"} | cells])
    with pytest.raises(TaskError, match=told):
        prepared(tmp_path)
