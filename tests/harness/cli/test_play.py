"""A task done by hand."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.support.cli import medstage, medstage_json
from tests.support.tasks import ANSWER_ALL


@pytest.fixture
def flags(tiny, tmp_path):
    return ["--task", tiny, "--sandbox", "local", "--runs", tmp_path / "runs"]


def test_one_shell_command_takes_one_step(flags, tmp_path):
    def play(*arguments, **options):
        return medstage("play", *arguments, env={"MEDSTAGE_CACHE": tmp_path / "cache"}, **options)

    assert "# Your task" in play("start", "g", *flags, "--name", "me").stdout
    assert "is being played" in play("start", "g", *flags, status=2).stderr
    assert play("bash", "g", ANSWER_ALL + r"printf '\033[2J'").stdout.endswith("\ufffd[2J\n")
    picture = re.search(r"saved as (\S+)", play("view", "g", "/data/q1/scan.png").stdout)[1]
    assert Image.open(picture).convert("L").getpixel((0, 0)) == 1
    assert "still being played" in play("result", "g", status=2).stderr
    assert play("submit", "g").stdout == "Submitted.\n"  # a scorecard would name a probe
    result = json.loads(play("result", "g", "--json").stdout)
    assert (result["status"], result["scores"]["task"], result["name"]) == ("submitted", 0.75, "me")
    assert (result["usage"]["turns"], result["usage"]["cost_usd"]) == (3, None)
    assert "The run is over" in play("bash", "g", "ls", status=2).stderr
    assert not Path(picture).parent.exists()


def test_at_the_prompt_ctrl_c_kills_the_command_and_not_the_run(flags, tmp_path):
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "medstage", "play", "--json", *flags]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as player:
        os.write(keyboard, b"touch begun; sleep 300\n")
        while not list(tmp_path.glob("runs/*/workspace/begun")):
            assert player.poll() is None
            time.sleep(0.05)
        player.send_signal(signal.SIGINT)
        os.write(keyboard, f":nonsense\n\n:bash{ANSWER_ALL}:end\n:submit\n".encode())
        result = json.loads(player.stdout.read())
    assert (result["status"], result["scores"]["task"]) == ("submitted", 0.75)
    assert (result["usage"]["turns"], result["outside_sandbox"]) == (3, True)
    assert medstage_json("show", tmp_path / "runs", "--turn", 1)[1]["exit_code"] == 137


def test_a_mistake_is_told_before_any_run_is_made(flags, tmp_path):
    assert "no probe 'x'" in medstage("play", *flags, "--probe", "x", status=2).stderr
    assert not (tmp_path / "runs").exists()
