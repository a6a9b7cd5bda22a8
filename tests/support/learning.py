"""A scripted pupil and a scripted learner, for `medstage learn`. Neither is a model.

The pupil guesses each answer of a tiny task, by a generator that its skills and its task seed. A
skill that says HELPFUL makes nine guesses in ten right, one that says HARMFUL one in ten, and any
other leaves them at half.
"""

import hashlib
import json
import random
import re

import tomli_w

from tests.support.provider import bash, submit, text_of
from tests.support.tasks import tiny_task

SECRET = "quokka"
"""Every right answer. Only the scripted pupil knows it, and it writes it in code."""
CASES = 8
READ = 'cat "$SKILLS_DIR"/*/SKILL.md 2> /dev/null; cat $DATA_DIR/q0/question.json'


def skill(name, body):
    return f"---\nname: {name}\ndescription: Read it first.\n---\n{body}\n"


def course(folder, agent, learner, *, choose=5, test=3, salt="", top=None, **options):
    """A grid of tiny tasks that differ in their first question."""
    names = {"tasks": 1, "choose": choose, "test": test}
    sets = {key: [f"{key}{n}" for n in range(count)] for key, count in names.items()}
    for name in (name for listed in sets.values() for name in listed):
        root = tiny_task(folder / name, [SECRET] * CASES)
        (root / "task.toml").write_text(f'id = "{name}"\ntrack = "vqa"\n')
        question = {"question": f"Which is it, in {name}{salt}?", "images": ["scan.png"]}
        (root / "public/q0/question.json").write_text(json.dumps(question))
    grid = {"tasks": sets.pop("tasks"), "sandbox": "bubblewrap", "network": "none", **(top or {})}
    grid |= {
        "agents": [{"name": "pupil", **agent}],
        "learn": {"learner": learner, **sets, **options},
    }
    (folder / "grid.toml").write_text(tomli_w.dumps(grid))
    return folder / "grid.toml"


def pupil(request):
    if request.turn != 1:
        return submit() if request.turn else bash(READ)
    seen = text_of(request.messages[-1])
    skilled = 0.1 if "HARMFUL" in seen else 0.9 if "HELPFUL" in seen else 0.5
    draw = random.Random(hashlib.sha256(seen.encode()).digest())
    right = "".join(f"\\\\{ord(letter):o}" for letter in SECRET)
    answers = [right if draw.random() < skilled else "no" for _ in range(CASES)]
    write = (
        """mkdir -p outputs/q{0}; printf {{\\"answer\\":\\"{1}\\"}} > outputs/q{0}/answer.json"""
    )
    return bash("\n".join(write.format(*pair) for pair in enumerate(answers)))


def both(*skills):
    """One provider's script. The learner goes by what it has and has tried, and keeps no state."""

    def script(request):
        if request.tools:
            return pupil(request)
        document = json.loads(request.messages[-1]["content"])
        return skills[len(document["skills"]) + len(document["tried"])]

    return script


def tasks_in(request):
    return set(re.findall(r"Which is it, in ([a-z]+)", json.dumps(request.messages)))
