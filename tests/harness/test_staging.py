import errno
from pathlib import Path

from harness.base.hashing import inputs_hash, task_version
from harness.machine import staging
from tracks.catalog.loading import load_task

QUESTION = "q0/question.json"


def stage(task, tmp_path, name="w"):
    return staging.staged(task, tmp_path / name, tmp_path / "scratch", None, isolated=True)


def test_a_run_gets_links_to_its_cases_and_nothing_else(tmp_path, tiny):
    (tiny / "public/answers.csv").write_text("left here by mistake")
    with stage(load_task(tiny), tmp_path) as places:
        assert sorted(path.name for path in places.data.iterdir()) == ["q0", "q1", "q2", "q3"]
        assert (places.data / QUESTION).samefile(tiny / "public" / QUESTION)
        (places.tmp / "locked").mkdir(mode=0)
    assert not places.data.parent.exists()


def test_data_on_another_disk_is_copied_once_per_node(tmp_path, tiny, monkeypatch):
    link = Path.hardlink_to

    def across(self, source):
        if source.is_relative_to(tiny):
            raise OSError(errno.EXDEV, "another disk")
        link(self, source)

    monkeypatch.setattr(Path, "hardlink_to", across)
    task = load_task(tiny)
    with stage(task, tmp_path, "a") as first, stage(task, tmp_path, "b") as second:
        assert first.data != second.data
        assert (first.data / QUESTION).samefile(second.data / QUESTION)
        assert not (first.data / QUESTION).samefile(tiny / "public" / QUESTION)


def test_a_sweep_removes_dead_trees_only(tmp_path, tiny):
    with stage(load_task(tiny), tmp_path) as places:
        dead = places.data.parent.with_name("dead")
        dead.mkdir()
        assert staging.sweep_scratch(tmp_path / "scratch") == [dead]
        assert (places.data / QUESTION).exists()


def test_the_version_follows_what_can_change_a_score(tiny):
    def hashes():
        return task_version(load_task(tiny)), inputs_hash(load_task(tiny))

    first = hashes()
    with (tiny / "task.toml").open("a") as file:
        file.write('title = "Renamed"\n')
    assert hashes() == first
    (tiny / "private/q0/answer.json").write_text('{"answer": "no"}')
    assert (hashes()[0] != first[0], hashes()[1] == first[1]) == (True, True)
