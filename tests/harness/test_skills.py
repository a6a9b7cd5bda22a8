"""`--skills`."""

import shutil
from pathlib import Path

import pytest

import medstage
from harness.base.errors import UserError
from harness.batch import driver
from harness.batch.folder import BatchFolder
from harness.batch.grid import read_grid
from harness.batch.plan import make_plan
from harness.batch.worker import Worker
from harness.machine.skills import read_skills
from tests.sandboxes.support import ready
from tests.support.learning import skill


@pytest.fixture
def skills(tmp_path):
    (tmp_path / "skills/pilot/scripts").mkdir(parents=True)
    (tmp_path / "skills/pilot/SKILL.md").write_text(skill("pilot", "Try one case first."))
    (tmp_path / "skills/pilot/scripts/go.sh").write_text("#!/bin/sh\necho went\n")
    return tmp_path / "skills"


def bash(episode, code):
    return episode.step("execute_code", {"language": "bash", "code": code}).text


def test_an_agent_is_told_of_its_skills_and_can_only_read_them(tiny, skills, tmp_path):
    ready("bubblewrap")
    settings, given = {"sandbox": "bubblewrap", "runs": tmp_path / "runs"}, read_skills(skills)
    with medstage.episode(tiny, skills=skills, **settings) as episode:
        assert "- `$SKILLS_DIR/pilot/SKILL.md`: Read it first." in episode.brief
        shutil.rmtree(skills)
        assert bash(episode, "$SKILLS_DIR/pilot/scripts/go.sh").endswith("went\n")
        assert "Read-only" in bash(episode, "touch $SKILLS_DIR/pilot/more")
    result = episode.result
    assert (result.skills, result.name) == (given.hash, f"episode + skills {given.hash[:8]}")
    with medstage.episode(tiny, fork={"run": result.run_dir, "at": 2}, **settings) as fork:
        assert "Try one case first." in bash(fork, "cat $SKILLS_DIR/*/SKILL.md")


def test_a_skill_reads_the_same_however_it_was_saved(skills):
    clean, file = read_skills(skills), skills / "pilot/SKILL.md"
    saved = file.read_text().replace("\n", "\r\n")
    file.unlink()
    (skills / "pilot/Skill.md").write_text(saved, encoding="utf-16")
    (skills / "pilot/.DS_Store").touch()
    (skills / "README.md").touch()
    assert read_skills(skills).hash == clean.hash == read_skills(skills / "pilot").hash
    (skills / "pilot/Skill.md").write_text("---\nDescription: Use it: always.\n---\n")
    assert read_skills(skills).descriptions == {"pilot": "Use it: always."}


def test_what_is_no_skill_or_could_leak_is_refused(tiny, skills):
    (skills / "pilot/answers").symlink_to(tiny / "private")
    with pytest.raises(UserError, match="is a link"):
        read_skills(skills)
    (skills / "pilot/answers").unlink()
    (skills / "pilot/SKILL.md").write_text("# Pilot")
    with pytest.raises(UserError, match=r"SKILL\.md is no skill"):
        read_skills(skills)
    with pytest.raises(UserError, match="has 0 skills"):
        read_skills(tiny / "public")
    with pytest.raises(UserError, match="references"):
        medstage.episode(tiny, skills=tiny.parent, sandbox="local")


def test_a_batch_keeps_the_skills_that_it_began_with(tiny, skills, tmp_path):
    file, folder = tmp_path / "grid.toml", BatchFolder(tmp_path / "runs")
    agent = 'name = "a"\nagent = "noop"\nskills = "skills"'
    file.write_text(f'tasks = "tiny"\nrepeats = 2\nsandbox = "local"\n[[agents]]\n{agent}')
    first = read_skills(skills).hash
    start = driver.prepare(make_plan(read_grid(file), file), folder, "local", print)
    Path(skills, "pilot/SKILL.md").write_text(skill("pilot", "Changed."))
    Worker(start).work(lambda: True)
    assert [result.skills for result in medstage.load_runs(folder.root)] == [first] * 2
    with pytest.raises(UserError, match=r"other settings \(skills\)"):
        driver.prepare(make_plan(read_grid(file), file), folder, "local", print)
