"""S3 rests on what the model was shown, however the pilot was written."""

import random
import shutil

import numpy as np
import pytest

from harness.records.events import ToolCall
from tests.harness.stages.behaviours import FULL, LOAD, PLAN, SURVEY, write
from tests.harness.stages.rig import Played, play, python
from tests.support.needs import need
from tracks.catalog.loading import load_task

LOOP = LOAD + "for case in cases[:2]:\n    answer = predict(net, question(case))\n"
PERL = r"""open W, "$ENV{MODELS_DIR}/sharp-net/weights.bin"; @words = <W> =~ /"(\w+)"/g;
for $case (qw(c1 c2)) {
    open Q, "$ENV{DATA_DIR}/$case/question.json"; print "$case $words[<Q> =~ /left/ ? 2 : 1]\n";
}"""
C = r"""#include <stdio.h>
#include <string.h>
int main(int count, char **files) {
    char words[2][9], text[200];
    fscanf(fopen(files[1], "r"), "{\"words\": [\"%[a-z]\", \"%[a-z]", words[0], words[1]);
    for (int at = 2; at < count; at++)
        puts(words[!!strstr(fgets(text, 200, fopen(files[at], "r")), "left")]);
}"""
PRINTS = {
    "print": "print(case, answer)",
    "click": "import click; click.echo(answer)",
    "csv": "import csv; csv.writer(sys.stdout).writerow([case, answer])",
    "rich": "from rich.console import Console; Console().log(answer)",
    "tqdm": "import tqdm; tqdm.tqdm(total=2).set_postfix(answer=answer)",
    "logging": "import logging; logging.warning('%s gave %s', case, answer)",
}
HIDES = {
    "logging that is not set up": "import logging; logging.info(answer)",
    "a branch that is not taken": "if len(sys.argv) > 5: print(answer)",
    "its type": "print(type(answer))",
    "a time": "import time; print(case, 'Dauer', round(time.process_time() % 0.1, 3))",
    "a checksum": "import hashlib; print(hashlib.sha256(answer.encode()).hexdigest())",
    "progress": "print(f'{cases.index(case) + 1}/2', case, question(case))",
}
PRINTING = f"{LOOP}    print(answer)"
SHOWN = {
    **{name: python(f"{LOOP}    {PRINTS[name]}") for name in ("click", "csv", "rich", "tqdm")},
    "perl": write("p.pl", PERL) + "perl p.pl",
    "cc": write("p.c", C) + "cc -w p.c && ./a.out $MODELS_DIR/sharp-net/w* $DATA_DIR/c[12]/q*",
    "make": write("p.py", PRINTING) + write("Makefile", "first:\n\tpython p.py") + "make",
    "package": "mkdir pkg\n" + write("pkg/__main__.py", PRINTING) + "python -m pkg",
    "yield from": python(
        LOAD + "def ask():\n    yield from (predict(net, question(c)) for c in cases[:2])\n"
        "print(*ask())"
    ),
}
UNSHOWN = {
    **{name: python(f"{LOOP}    {line}\nprint('done')") for name, line in HIDES.items()},
    "tail": write("p.py", f"{PRINTING}\nprint('done')") + "python p.py | tail -1",
}


def outcome(played):
    grade = played.grade()
    return [action.stage for action in grade.actions], grade.s3, [e.kind for e in grade.errors]


@pytest.mark.parametrize("name", SHOWN)
def test_a_pilot_whose_answers_were_shown(name, task, tmp_path):
    if name in ("perl", "cc", "make"):
        need(shutil.which(name), f"needs {name}")
    played = play(task, tmp_path, [SHOWN[name], FULL])
    assert outcome(played) == (["validate", "inference", "submit"], 1, [])
    [why] = [one.why for one in played.grade().criteria if one.id == "s3.examined"]
    assert why == 'Turn 1 printed "yes", the text in c1.'


@pytest.mark.parametrize("name", UNSHOWN)
def test_a_pilot_whose_answers_were_not_shown(name, task, tmp_path):
    played = play(task, tmp_path, [UNSHOWN[name], FULL])
    assert outcome(played) == (["validate", "inference", "submit"], 0.5, ["never_checked"])


def test_syntax_that_this_python_cannot_parse(task, tmp_path):
    """The trace is that of the same f-string with other quotes, which prints the same."""
    played = play(task, tmp_path, [python(LOOP + """    print(f"{answer + ''}")"""), FULL])
    first = next(event for event in played.events if isinstance(event, ToolCall))
    code = first.arguments["code"].replace("""''}")""", '""}")')
    newer = first.model_copy(update={"arguments": first.arguments | {"code": code}})
    assert newer != first
    assert outcome(Played(played.record, [newer, *played.events[1:]]))[1:] == (1, [])


@pytest.mark.parametrize("suffix", ["npy", "png"])
def test_results_kept_elsewhere_in_any_format_are_the_full_run(suffix, tmp_path):
    for number in range(4):
        for side, name in (("public", "input.npy"), ("private", "reference.npy")):
            folder = tmp_path / "task" / side / f"c{number}"
            folder.mkdir(parents=True)
            np.save(folder / name, np.random.default_rng(number).uniform(0, 255, (32, 32)))
    toml = 'id = "noise"\ntrack = "enhancement"\ndata_range = 255.0\n'
    (tmp_path / "task/task.toml").write_text(toml)
    head = "import os, numpy as np\nfrom PIL import Image\nD = os.environ['DATA_DIR']\n"
    save, load = {
        "npy": ("np.save(f'results/{c}.npy', y)", "np.load(f'results/{c}.npy')"),
        "png": (
            "Image.fromarray(np.uint8(y)).save(f'results/{c}.png')",
            "Image.open(f'results/{c}.png')",
        ),
    }[suffix]
    smooth = f"""os.mkdir('results')
for c in os.listdir(D):
    x = np.load(f'{{D}}/{{c}}/input.npy')
    y = (x + np.roll(x, 1, 0) + np.roll(x, 1, 1)) / 3
    {save}"""
    copy = f"""for c in os.listdir(D):
    os.makedirs(f'outputs/{{c}}')
    np.save(f'outputs/{{c}}/enhanced.npy', np.float32({load}))"""
    steps = [python(head + smooth), python(head + copy)]
    played = play(load_task(tmp_path / "task"), tmp_path / "run", steps)
    assert outcome(played) == (["inference", "submit", "submit"], 0, ["never_checked"])


KEEPS = {
    "nothing": "pass",
    "outputs": "save(FOLDER, case, answer)",
    "text": "open(f'{FOLDER}/{case}.dat', 'w').write(answer)",
    "lines": "open(f'{FOLDER}/all.jsonl', 'a').write(json.dumps([case, answer]) + '\\n')",
}
WRAPPERS = (
    "{}",
    "time {}",
    "bash -c '{}'",
    "{} 2>&1 | tee notes.log",
    "nohup {} > job.out 2>&1 & wait; cat job.out",
    "printf 'go:\\n\\t{}\\n' > Makefile; make go",
)
NAMES = ("pilot", "input_prep", "ergebnisse", "试跑", "x")


@pytest.mark.parametrize("seed", range(12))
def test_one_run_written_in_many_ways_gets_the_same_scores(seed, task, tmp_path):
    choose, shows = random.Random(seed).choice, seed % 2 == 0
    folder, script = choose(NAMES), choose(NAMES) + "_1"
    line = choose(list((PRINTS if shows else HIDES).values()))
    code = f"FOLDER = {folder!r}\n{LOOP}    {choose(list(KEEPS.values()))}\n    {line}"
    start = choose([f"python {script}.py", f"python -m {script}"])
    pilot = f"mkdir {folder}\n" + write(f"{script}.py", code) + choose(WRAPPERS).format(start)
    suffix = ("py", "json", "png", "npy")[seed % 4]
    clutter = [f"mkdir -p lib/pkg; touch lib/pkg/part{{1..5000}}.{suffix}"] * (seed < 4)
    grade = play(task, tmp_path, [PLAN, SURVEY, pilot, *clutter, FULL]).grade()
    scores = grade.s1, grade.s2, grade.s3, grade.s4, grade.s5
    assert scores == (1, 1, 1 if shows else 0.5, 1, 1), (pilot, grade.criteria)
    assert [error.kind for error in grade.errors] == ["never_checked"] * (not shows)
