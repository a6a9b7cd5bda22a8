"""Tables of text questions, with the oddities that published ones have."""

import json

import pytest

from tests.support.questions import OPTIONS, prepare_table, row, write_rows
from tracks.catalog.loading import load_task
from tracks.core.errors import TaskError
from tracks.kit.questions.files import read_question, read_reference


def read(task):
    questions = {case.id: (case, read_question(case.public)) for case in task.cases()}
    return {
        name: (question.text, dict(question.options), read_reference(case.private, question).answer)
        for name, (case, question) in questions.items()
    }


def prepared(tmp_path, rows, **options):
    return prepare_table(write_rows(tmp_path / "test.jsonl", rows), tmp_path / "task", **options)


def test_questions_keep_their_ids_however_odd(tmp_path):
    rows = [row(7), row(8, realidx=7), row(9, realidx=None), row("Text-3"), row(1, realidx=12.0)]
    made = prepared(tmp_path, rows)
    assert set(made.task.case_ids) == {"7", "7__2", "row-2", "Text-3", "12"}
    assert read(made.task)["7__2"] == ("Which drug suits patient 8?", OPTIONS, "B")
    assert "Ids that repeat: 7" in " ".join(made.notes)


def test_ids_that_cannot_name_a_folder_stay_in_the_sources(tmp_path):
    task = prepared(tmp_path, [row("../b"), row("a")]).task
    sources = json.loads((task.private / "sources.json").read_text())["cases"]
    assert task.case_ids == ("case_001", "case_002") and list(sources.values()) == ["../b", "a"]


def test_only_the_question_and_its_options_are_public(tmp_path):
    listed = "Which? \nAnswer Choices: (A) aspirin (B) bismuth (C) codeine (D) digoxin"
    task = prepared(tmp_path, [row(1, question=listed, reason="It is bismuth.")]).task
    shown = json.loads((task.public / "1" / "question.json").read_text())
    assert shown == {"question": "Which?", "images": [], "options": OPTIONS}


def test_a_context_leads_and_maybe_is_offered(tmp_path):
    rows = [
        {"pubid": 1, "question": "Does it?", "context": {"contexts": ["One.", "Two."]}},
        {"pubid": 2, "question": "Can it?", "context": "Three."},
    ]
    rows = [one | {"final_decision": d} for one, d in zip(rows, ("maybe", "No"), strict=True)]
    decisions = {"A": "yes", "B": "no", "C": "maybe"}
    assert read(prepared(tmp_path, rows).task) == {
        "1": ("One.\nTwo.\nDoes it?", decisions, "C"),
        "2": ("Three.\nCan it?", decisions, "B"),
    }


def test_a_spreadsheet_of_open_and_closed_questions(tmp_path):
    text = "\ufeffQuestion;Option A;Option B;Answer\r\nWhich?;left;right;Right\r\n\r\nWhat?;;;liver"
    (tmp_path / "mine.csv").write_text(text)
    assert read(prepare_table(tmp_path / "mine.csv", tmp_path / "task").task) == {
        "0": ("Which?", {"A": "left", "B": "right"}, "B"),
        "1": ("What?", {}, "liver"),
    }


def test_an_example_with_the_words_of_a_scored_question_is_left_out(tmp_path):
    twin = row(50, question="which drug suits  PATIENT 1")
    write_rows(tmp_path / "train.jsonl", [twin, row(2, question="Another?")])
    task = prepared(tmp_path, [row(1), row(2)]).task
    assert [text for text, *_ in read(load_task(task.examples)).values()] == ["Another?"]


def test_a_bad_row_is_named(tmp_path):
    with pytest.raises(TaskError, match=r"test.jsonl, line 2: the answer 'E' is not one of A, B"):
        prepared(tmp_path, [row(1), row(2, answer_idx="E", answer="E")])
