import pytest

from tracks.core.errors import TaskError
from tracks.kit.text import Encodings, read_json, read_table, read_text, read_toml


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_reads_with_any_separator_title_and_blank_rows(tmp_path, separator):
    text = '\ufeffExport\r\n\r\nImage ID,Note\r\na ,"x, y"\r\n,\r\nb\r\n'
    (tmp_path / "t.csv").write_text(text.replace(",", separator), newline="")
    assert [(row.line, row.cells) for row in read_table(tmp_path / "t.csv", ["image_id"])] == [
        (4, {"image_id": "a", "note": f"x{separator} y"}),
        (6, {"image_id": "b", "note": ""}),
    ]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id,text\n1,a,b\n", "line 2: 3 cells"),
        ('id,text\n1,a\n2,"cut short\n3,b\n', "quote after line 2 that is never closed"),
        ("id,Text,text\n1,a,b\n", "two columns named text"),
    ],
)
def test_a_table_that_would_lose_a_cell_is_refused(tmp_path, text, told):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(TaskError, match=rf"t\.csv.*{told}"):
        read_table(tmp_path / "t.csv", ["id"])


def test_outside_prepare_windows_1252_is_taken_with_a_word(tmp_path, caplog):
    (tmp_path / "t.txt").write_bytes("Größe".encode("cp1252"))
    assert read_text(tmp_path / "t.txt") == "Größe"
    assert "t.txt as windows-1252" in caplog.text


@pytest.mark.parametrize("text", ["±°µ≥×", "\x1b[1m+AAA- ~{", ""])
def test_utf8_is_never_guessed_at(tmp_path, text):
    (tmp_path / "t.txt").write_text(text)
    with Encodings(None).applied():
        assert read_text(tmp_path / "t.txt") == text


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_toml, "a = " + "[" * 2000 + "]" * 2000),
        (read_toml, "a = " + "{a=" * 2000 + "1" + "}" * 2000),
        (read_toml, "a." * 2000 + "a = 1"),
        (read_json, "[" * 2000 + "]" * 2000),
        (read_json, '{"a":' * 500 + "1" + "}" * 500),
    ],
    ids=["arrays", "tables", "dotted", "lists", "objects"],
)
def test_deep_nesting_is_refused(tmp_path, read, text):
    (tmp_path / "t").write_text(text)
    with pytest.raises(TaskError, match="nested over 100 deep"):
        read(tmp_path / "t")


def test_a_json_key_with_two_values_is_refused(tmp_path):
    (tmp_path / "t.json").write_text('{"labels": {"1": "liver", "1": "tumour"}}')
    with pytest.raises(TaskError, match=r"t\.json.*'1' is given twice"):
        read_json(tmp_path / "t.json")
