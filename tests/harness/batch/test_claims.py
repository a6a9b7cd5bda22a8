"""Claims, the ledger, leases, and the rules by which faults stop a batch."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import pytest

from harness.batch.claims import SILENCE_VARIABLE, seems_held, try_claim
from harness.batch.faults import Faults
from harness.batch.folder import Entry, Ledger
from harness.batch.plan import Cell
from harness.machine.gpus import lease_gpus
from tests.harness.batch.support import wait_until

COUNT = """
import sys, pathlib
from harness.batch.claims import wait_for_claim
folder = pathlib.Path(sys.argv[1])
for _ in range(150):
    with wait_for_claim(folder / "claim"):
        count = int((folder / "count").read_text())
        (folder / "count").write_text(str(count + 1))
"""
HOLD = """
import sys, pathlib
from harness.batch.claims import try_claim
claim = try_claim(pathlib.Path(sys.argv[1]))
while print(claim.held(), flush=True) or sys.stdin.readline():
    pass
"""
# Another host name makes it another node to us: its process ids then prove nothing.
ELSEWHERE = "import socket; socket.gethostname = lambda: 'another-node'"


def holder(place, code=HOLD):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", code, place], **pipes)
    assert process.stdout.readline() == "True\n"
    return process


def test_racing_processes_never_hold_one_claim_together(tmp_path):
    (tmp_path / "count").write_text("0")
    codes = [COUNT, ELSEWHERE + COUNT] * 2
    racers = [subprocess.Popen([sys.executable, "-c", code, tmp_path]) for code in codes]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("count", "600")]


def test_on_this_machine_only_death_frees_a_claim(tmp_path):
    place = tmp_path / "cell"
    with holder(place) as process:
        os.utime(next(place.iterdir()), (0, 0))
        assert try_claim(place) is None and seems_held(place)
        process.kill()
    assert not seems_held(place)
    taken = []
    racers = [threading.Thread(target=lambda: taken.append(try_claim(place))) for _ in range(8)]
    [racer.start() for racer in racers]
    [racer.join() for racer in racers]
    assert sum(claim is not None for claim in taken) == 1


def test_another_node_loses_a_claim_only_by_silence_and_then_knows_it(tmp_path, monkeypatch):
    place = tmp_path / "cell"
    with holder(place, ELSEWHERE + HOLD) as process:
        os.utime(next(place.iterdir()), (1, 1))  # as after an outage, or by a wrong clock
        assert try_claim(place) is None
        monkeypatch.setenv(SILENCE_VARIABLE, "1")  # the holder beats far less often
        with wait_until(lambda: try_claim(place)) as claim:
            assert process.communicate("\n")[0] == "False\n"
            assert claim.held()


def test_a_holder_gives_signs_of_life_by_itself(tmp_path, monkeypatch):
    monkeypatch.setenv(SILENCE_VARIABLE, "1")
    with try_claim(tmp_path / "cell"):
        file = next((tmp_path / "cell").iterdir())
        os.utime(file, (1, 1))
        assert wait_until(lambda: file.stat().st_mtime > 1)


def test_the_ledger_takes_the_last_word_on_each_attempt(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    rows = [("a", 1, "open", 2.0), ("a", 1, "lost", 0.3), ("a", 2, "open", 2.0)]
    rows += [
        ("a", 2, "ended", 0.6),
        ("a", 2, "ended", 0.5),
        ("b", 1, "open", 2),
        ("b", 1, "open", 3),
    ]
    for row in rows:
        ledger.add(Entry(*row))
    assert (ledger.read().spent, ledger.read().committed) == (0.9, 3.9)
    ledger.add(Entry("c", 1, "ended", None))
    assert (ledger.read().total("ended"), ledger.read().total("lost")) == (None, 0.3)


def test_a_device_has_one_lease(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    devices = ("0", "1", "2")
    with contextlib.ExitStack() as stack:
        leases = [stack.enter_context(lease_gpus(devices, count)) for count in (2, 2, 1)]
    assert leases == [("0", "1"), None, ("2",)]
    with lease_gpus(devices, 3) as again:
        assert again == devices


def cell(number, name="a"):
    return Cell(
        id=f"{name}{number}", task="t", track="vqa", tier="lite", name=name, repeat=1, folder="f"
    )


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path, max_attempts=3)


def test_a_provider_that_keeps_failing_stops_only_its_agent(faults):
    for number in range(3):
        assert faults.given_up().why(cell(9)) is None
        faults.note(cell(number), "provider", "HTTP 401")
    assert faults.given_up().why(cell(9)).reason == "HTTP 401"
    assert faults.given_up().why(cell(9, "other")) is None


def test_one_outage_a_success_or_one_bad_cell_stops_nothing_else(faults):
    began = time.time_ns()
    for number in range(10, 30):
        faults.note(cell(number), "provider", "one outage", began)
    assert faults.given_up().why(cell(9)) is None
    for number in range(6):
        faults.note_success(cell(8))
        faults.note(cell(number + 30), "provider", "now and then")
    faults.note_success(cell(8))
    for _ in range(3):
        faults.note(cell(1), "provider", "this cell")
    assert faults.given_up().why(cell(9)) is None
    assert faults.given_up().why(cell(1)).reason == "this cell"


def test_interruptions_have_a_limit_of_their_own(faults):
    for _ in range(10):
        assert faults.given_up().why(cell(1)) is None
        faults.note(cell(1), "interrupted", "pre-empted")
    assert faults.given_up().why(cell(1)) is not None
