"""Nothing that an agent leaves or prints may void its run, or crash what reads the run."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.agents.base import Agent
from harness.machine.disk import bytes_used, remove_tree
from harness.runs.rescore import rescore
from tests.support.cli import medstage, medstage_json
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL

DEEP = """
import os
for top in (os.getcwd(), os.environ["TMPDIR"]):
    os.chdir(top)
    for _ in range(2500):
        os.mkdir("d")
        os.chdir("d")
"""
LITTER = r"""
import os, sys
for name in (b"\xff\xfe.json", b"q0\n\x1b[2J.json", b"q1" + b"x" * 250, b"[red]q2.py"):
    open(name, "w").write("[" * 100_000)
os.mkfifo("q3.json")
os.makedirs("plan/plan.md")
os.symlink("plan.png", "plan/plan.png")
os.mkdir("shut", 0)
open("sparse_q0.json", "w").truncate(1 << 40)
for number in range(1200):
    os.symlink(f"link{number + 1}", f"link{number}")
sys.stdout.buffer.write(b"\x00\xff\xed\xa0\x80\x1b]0;title\x07\x9b2J\r[/bold]")
"""
ODD_CODE = [
    ("bash", "echo '\x1b[2J\x00'"),
    ("python", "print('\ud800')"),
    ("python", "x = " + "(" * 5000),
    ("python", "x = 1" + " + 1" * 20_000),
    ("bash", "echo " + "$(" * 300),
]


def test_deep_folders_are_measured_pruned_and_cleared_away(tmp_path, tiny):
    agent = Commands([("python", DEEP), "head -c 3000000 /dev/zero > d/big", ANSWER_ALL])
    try:
        result = run(tmp_path / "runs", tiny, agent, prune="1m", scratch=tmp_path / "s")
        assert (result.status, result.scores.task) == ("submitted", 0.75)
        assert not list(tmp_path.glob("s/*/runs/*"))
        workspace = Path(result.run_dir, "workspace")
        assert not (workspace / "d/big").exists()
        (workspace / "d/big").write_bytes(b"x" * 3_000_000)
        assert bytes_used([workspace]) > 2_000_000
        remove_tree(workspace)
        assert not workspace.exists()
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "runs", tmp_path / "s"], check=True)


def test_litter_and_odd_text_survive_every_command(tmp_path, tiny):
    agent = Commands([("python", LITTER), *ODD_CODE, ANSWER_ALL])
    result = run(tmp_path / "runs", tiny, agent, prune="1m")
    assert agent.outcomes[0].result.exit_code == 0
    assert [outcome.result.ended_by for outcome in agent.outcomes] == [None] * 7
    assert (result.status, result.scores.task) == ("submitted", 0.75)
    assert not rescore(Path(result.run_dir)).changed
    shown = [medstage("show", result.run_dir, *more).stdout for more in ((), ("--turn", 1))]
    medstage("audit", "runs", cwd=tmp_path)
    shown += [path.read_text() for path in (tmp_path / "audit").rglob("*.*")]
    assert not set("".join(shown)) & set("\x00\x07\x1b\x9b")
    table = tmp_path / "audit/actions.csv"
    table.write_text(table.read_text().replace('"1","",', '"1","setup",'))
    assert medstage_json("audit", "runs", "--labels", "audit", cwd=tmp_path)["agreement"]


@pytest.mark.parametrize(
    ("step", "score"),
    [
        ("rm -r outputs; echo x > outputs", 0),
        ("rm -r outputs; ln -s outputs outputs", 0),
        ('rm -r "$PWD"', 0),
        ("rm outputs/q0/answer.json; mkfifo outputs/q0/answer.json", 0.5),
        (r"""echo '{"answer": "\ud800"}' > outputs/q0/answer.json""", 0.5),
        ("""echo '{"answer": NaN}' > outputs/q0/answer.json""", 0.5),
        ("python -c \"print('[' * 50000)\" > outputs/q0/answer.json", 0.5),
    ],
)
def test_a_spoilt_submission_is_scored(tmp_path, tiny, step, score):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL, step]), prune="1m")
    assert (result.status, result.scores.task) == ("submitted", score)
    json.loads(Path(result.run_dir, "task_score.json").read_text(), parse_constant=pytest.fail)


def test_calls_from_several_threads_each_get_their_own_result(tmp_path, tiny):
    printed = []

    class Parallel(Agent):
        def solve(self, run):
            with ThreadPoolExecutor(4) as pool:
                done = pool.map(lambda n: run.execute_code("bash", f"echo {n}"), range(8))
                printed.extend(int(outcome.result.stdout) for outcome in done)

    assert run(tmp_path, tiny, Parallel(None), command_timeout=20).status == "stopped"
    assert printed == list(range(8))


def test_a_users_agent_that_prints_and_misuses_a_tool_is_scored(tmp_path, tiny):
    (tmp_path / "noisy.py").write_text(
        "import os\n"
        "from medstage import Agent\n"
        "print('loading')\n"
        "class Noisy(Agent):\n"
        "    def solve(self, run):\n"
        "        print('thinking'); os.system('echo aloud')\n"
        f"        run.execute_code('bash', {ANSWER_ALL!r})\n"
        "        run.execute_code('python', object())\n"
    )
    flags = ("--task", tiny, "--agent", "noisy.py:Noisy", "--sandbox", "local")
    result = medstage_json("run", *flags, cwd=tmp_path)
    assert (result["status"], result["scores"]["task"]) == ("agent_error", 0.75)
