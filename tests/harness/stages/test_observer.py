import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from harness.observe.observer import Observer
from harness.records.events import Observation
from harness.records.paths import CaseIndex
from harness.records.record import TaskRecord
from sandboxes.base import Places
from sandboxes.inside import watcher
from tracks.core.base import OutputCheck

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


class Watched:
    """A run's folders, whose inputs are hard links to `source`, as in a real run."""

    def __init__(self, root, source):
        self.root = root
        self.places = Places(*(root / n for n in ("workspace", "data", "models", "tmp", "home")))
        for name in ("workspace", "models", "tmp", "home"):
            (root / name).mkdir(parents=True)
        subprocess.run(["cp", "-al", source, root / "data"], check=True)
        cases = tuple(sorted(path.name for path in source.iterdir()))
        task = TaskRecord(id="t", track="report", output_file="report.txt", cases=cases)
        self.observer = Observer(self.places, task, root, self)

    def check(self, wanted):
        """Reads, as the real check does."""
        for case, _, _ in wanted.values():
            (self.root / "data" / case / "in.txt").read_text()
        files = {path: self.root / path for path in wanted}
        return {
            path: OutputCheck(status="ok", digest=file.read_text() if file.is_file() else None)
            for path, file in files.items()
        }

    def describe(self, case, root, relative, valid):
        return {"text": (root / relative).read_text()} if (root / relative).is_file() else {}

    def do(self, command):
        subprocess.run(["bash", "-c", command], cwd=self.places.workspace, check=True)
        return self.observer.collect(None, None)


def inputs(root, cases):
    for case in cases:
        (root / case).mkdir(parents=True)
        (root / case / "in.txt").write_text(f"input {case}")
    return root


@contextmanager
def watching(root, source):
    watched = Watched(root, source)
    with watched.observer:
        yield watched


@pytest.fixture
def run(tmp_path):
    with watching(tmp_path / "run", inputs(tmp_path / "source", ["c1", "c10"])) as watched:
        yield watched


def test_reads_writes_and_reading_back_differ(run):
    run.do("mkdir -p outputs/c10")
    seen = run.do("cat ../data/c1/in.txt; echo a > outputs/c10/report.txt; cat outputs/*/*")
    output = "workspace/outputs/c10/report.txt"
    assert (seen.read, seen.written, seen.read_back) == (("data/c1/in.txt",), (output,), (output,))
    assert seen.checks[output].digest == "a\n"


def test_the_harness_own_reads_are_not_the_agents(run):
    run.do("mkdir -p outputs/c1 plan; echo a > outputs/c1/report.txt; echo p > plan/plan.md")
    with run.observer.unobserved():
        (run.places.workspace / "outputs/c1/report.txt").read_text()
    assert run.do("ls -lR . ../data") == Observation()


def test_a_write_during_a_check_is_kept_for_the_next_action(run):
    with run.observer.unobserved():
        (run.places.tmp / "c1.txt").write_text("late")
    assert run.do("true").written == ("tmp/c1.txt",)


def test_a_moved_folder_is_still_watched(run):
    run.do("mkdir -p preds/c1; echo a > preds/c1/report.txt")
    moved = run.do("mv preds outputs")
    assert (moved.written, moved.removed) == (
        ("workspace/outputs/c1/report.txt",),
        ("workspace/preds",),
    )
    assert run.do("cat outputs/c1/*").read == ("workspace/outputs/c1/report.txt",)


def test_a_copy_of_an_input_is_not_checked_as_a_result(run):
    seen = run.do("cp ../data/c1/in.txt c1.txt; echo input c2 > c1_b.txt")
    assert (seen.copies, list(seen.checks)) == (("workspace/c1.txt",), ["workspace/c1_b.txt"])


def test_of_an_installed_package_only_its_name_and_weights_are_kept(run):
    site = "../home/.venv/lib/site-packages"
    seen = run.do(f"mkdir -p {site}/net {site}/net-1.0.dist-info; touch {site}/net/{{a.py,w.pt}}")
    assert (seen.installed, seen.written) == (("net",), (f"{site[3:]}/net/w.pt",))


def test_links_pipes_huge_files_and_odd_names_do_no_harm(run, tmp_path):
    (tmp_path / "secret").mkdir()
    (tmp_path / "secret/plan.md").write_text("secret")
    seen = run.do(
        f"ln -s {tmp_path}/secret plan; ln -s {tmp_path}/secret/plan.md link.py; mkfifo pipe.py; "
        "truncate -s 1G huge.py; touch $'\\xff.py'; mkdir -p $(printf 'd/%.0s' {1..200})"
    )
    assert {s.path: len(s.text) for s in seen.snapshots} == {
        "workspace/huge.py": 200_000,
        "workspace/?.py": 0,
    }
    assert "secret" not in seen.model_dump_json()
    assert run.do("cat plan/plan.md") == Observation()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_reads_the_same_however_it_is_saved(encoding, run):
    (run.places.workspace / "plan").mkdir()
    (run.places.workspace / "plan/plan.md").write_bytes("é\r\nb".encode(encoding))
    assert [snapshot.text for snapshot in run.do("true").snapshots] == ["é\nb"]


def test_a_figure_is_kept_and_looked_at(run):
    run.do("mkdir plan")
    figure, picture = run.places.workspace / "plan/plan.png", Image.new("L", (64, 64))
    picture.save(figure)
    assert run.do("true").snapshots[0].picture == "blank"
    picture.putpixel((1, 1), 255)
    picture.save(figure)
    [drawn] = run.do("true").snapshots
    assert (drawn.picture, (run.root / drawn.file).read_bytes()) == ("drawn", figure.read_bytes())
    [text] = run.do("echo '<svg>' > plan/plan.png").snapshots
    assert (text.picture, text.file) == ("unreadable", None)


def test_two_runs_at_once_never_see_each_other(tmp_path):
    source, seen = inputs(tmp_path / "source", ["a", "b"]), {}
    together = threading.Barrier(2, timeout=120)

    def work(case):
        with watching(tmp_path / case, source) as run:
            together.wait()
            first = run.do(f"for n in $(seq 50); do cat ../data/{case}/* > {case}.log; done")
            together.wait()
            seen[case] = (first.read, first.written, run.do("true"))

    threads = [threading.Thread(target=work, args=(case,)) for case in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {
        c: ((f"data/{c}/in.txt",), (f"workspace/{c}.log",), Observation()) for c in "ab"
    }


def test_five_thousand_cases_are_all_recorded(tmp_path):
    cases = [f"case_{number:04}" for number in range(5000)]
    script = (
        "import os\nfor c in os.listdir('../data'):\n"
        "    text = open(f'../data/{c}/in.txt').read()\n"
        "    os.makedirs(f'outputs/{c}')\n"
        "    open(f'outputs/{c}/report.txt', 'w').write('no ' + text)"
    )
    with watching(tmp_path / "run", inputs(tmp_path / "source", cases)) as run:
        seen = run.do(f'{sys.executable} -c "{script}"')
    outputs = tuple(f"workspace/outputs/{case}/report.txt" for case in cases)
    assert seen.written == outputs == tuple(sorted(seen.checks))
    assert (seen.evidence, seen.read) == ("events", tuple(f"data/{c}/in.txt" for c in cases))
    assert len(seen.facts) == 8 + 24


def test_an_overflow_is_marked_and_loses_no_write(run):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 200_000:
        pytest.skip("the kernel's queue is too long to fill")
    with run.observer.events._host._lock:  # the draining thread is starved
        for _ in range(limit):
            for case in ("c1", "c10"):
                os.close(os.open(run.places.data / case / "in.txt", os.O_RDONLY))
        (run.places.workspace / "new").mkdir()
        (run.places.workspace / "new/c1.txt").write_text("a")
    seen = run.do("true")
    assert (seen.evidence, seen.written) == ("inferred", ("workspace/new/c1.txt",))
    assert run.do("cat new/*") == Observation(read=("workspace/new/c1.txt",))


@pytest.mark.parametrize("cause", ["asked", "no watches", "no instance"])
def test_without_events_writes_come_from_differences(cause, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(28, "No space left on device")

    if cause == "asked":
        monkeypatch.setenv("MEDSTAGE_EVIDENCE", "inferred")
    elif cause == "no watches":
        monkeypatch.setattr(watcher._Inotify, "add_watch", refuse)
    else:
        monkeypatch.setattr(watcher.Watcher, "__init__", refuse)
    with watching(tmp_path / "run", inputs(tmp_path / "source", ["c1"])) as run:
        seen = run.do("cat ../data/c1/*; mkdir p; echo a > p/c1.txt")
        assert (seen.evidence, seen.read) == ("inferred", ())
        assert seen.written == tuple(seen.checks) == ("workspace/p/c1.txt",)
        assert run.do("rm p/c1.txt").removed == ("workspace/p/c1.txt",)


@pytest.mark.parametrize(
    ("path", "case"),
    [
        ("workspace/outputs/c1/mask.nii.gz", "c1"),
        ("workspace/preds/c10.nii.gz", "c10"),
        ("tmp/pilot_c1_0000.nii.gz", "c1"),
        ("tmp/c1_b_mask.npy", "c1_b"),
        ("workspace/c1/c10.png", "c1"),
        ("workspace/c100.npy", None),
        ("workspace/abc1.npy", None),
    ],
)
def test_case_ids_that_are_prefixes_of_each_other(path, case):
    assert CaseIndex(["c1", "c10", "c1_b"]).of(path) == case
