import shutil

import pytest

from tests.support.tasks import tiny_task
from tracks.catalog.loading import load_task
from tracks.core.errors import TaskError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_task_toml_reads_as_people_save_it(tiny, encoding):
    text = 'ID = "tiny"\r\n\r\nTrack = "VQA"\r\ntitle = "Café"\r\n[Sandbox]\r\nmemory = "1.5 GiB"'
    (tiny / "task.toml").write_bytes(text.encode(encoding))
    spec = load_task(tiny).spec
    assert (spec.track, spec.title, spec.sandbox.memory) == ("vqa", "Café", 3 << 29)


@pytest.mark.parametrize(
    ("toml", "told"),
    [
        ("oops", "not valid TOML"),
        ("restrictd = true", "`restrictd` is not a known key"),
        ("format = 2", "newer than this medstage"),
        ('lite_model = "absent"', "not a candidate"),
        ('[sandbox]\nmemory = "lots"', "not a size"),
        ('restricted = true\n[sandbox]\nnetwork = "open"', "no network"),
    ],
)
def test_a_bad_task_toml_names_the_file_and_the_cause(tmp_path, toml, told):
    with pytest.raises(TaskError, match=rf"task\.toml.*{told}"):
        load_task(tiny_task(tmp_path, toml=toml))


@pytest.mark.parametrize(("side", "told"), [("private", "is missing"), ("public", "no folder")])
def test_half_a_case_is_refused(tiny, side, told):
    shutil.rmtree(tiny / side / "q1")
    with pytest.raises(TaskError, match=f"q1.* {told}"):
        load_task(tiny)


@pytest.mark.parametrize("target", ["private/q0/answer.json", "private", "."])
def test_a_public_link_to_the_references_is_refused(tiny, target):
    (tiny / "public/q0/extra").symlink_to(tiny / target)
    with pytest.raises(TaskError, match="links to the references"):
        load_task(tiny)


def test_a_public_copy_of_a_reference_is_refused(tiny):
    shutil.copy(tiny / "private/q0/answer.json", tiny / "public/q0")
    with pytest.raises(TaskError, match=r"public/q0/answer\.json is a copy of the reference"):
        load_task(tiny)
