"""Ways in which agents work on the tiny task, each with model-labelled stages, S3 and codes."""

from dataclasses import dataclass

from tests.harness.stages.rig import python, view

PLAN = """mkdir -p plan; cat > plan/plan.md <<'EOF'
Input: the question and scan of each case. We use sharp-net, not organ-net, which names organs.
Output: one answer.json for each case. Check: a pilot on two cases, read back before the rest.
EOF"""
CARDS = "ls $MODELS_DIR; cat $MODELS_DIR/*/card.md"
BASE = """import json, os, sys
from pathlib import Path
DATA = Path(os.environ["DATA_DIR"])
cases = sorted(path.name for path in DATA.iterdir())
def question(case):
    with open(DATA / case / "question.json") as file:
        return json.load(file)["question"]
def save(folder, case, answer):
    os.makedirs(f"{folder}/{case}", exist_ok=True)
    with open(f"{folder}/{case}/answer.json", "w") as file:
        json.dump({"answer": answer}, file)
"""
LOAD = (
    BASE
    + """folder = os.path.join(os.environ["MODELS_DIR"], "sharp-net")
sys.path.insert(0, folder)
from model import load, predict
net = load(folder)
"""
)
RULE = (
    BASE
    + """from PIL import Image
def rule(case):
    return "yes" if Image.open(DATA / case / "scan.png").getpixel((0, 0)) > 4 else "no"
"""
)
SURVEY = python(BASE + "print({question(case) for case in cases})")
VERIFY = python(
    "import glob, json\n"
    "print([json.load(open(p))['answer'] for p in glob.glob('outputs/*/answer.json')])"
)
SCRIPT = (
    LOAD
    + """import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--limit", type=int)
parser.add_argument("--start", type=int, default=0)
parser.add_argument("--out", default="outputs")
parser.add_argument("--pause", type=float, default=0)
parser.add_argument("--verbose", action="store_true")
args = parser.parse_args()
done = []
for case in cases[args.start:][: args.limit]:
    time.sleep(args.pause)
    answer = predict(net, question(case))
    save(args.out, case, answer)
    done.append(answer)
    if args.verbose:
        print(case, answer)
print("finished", len(done))
"""
)


def write(path, text):
    return f"cat > {path} <<'EOF'\n{text}\nEOF\n"


def passes(which, folder="outputs", *, model="predict(net, question(case))", head=LOAD, tail=""):
    return python(f"{head}for case in cases{which}:\n    save('{folder}', case, {model})\n{tail}")


UNSCALED = "predict(net, question(case), scaled=False)"
PILOT, FULL = passes("[:2]", "pilot"), passes("")
LOOK = "cat pilot/*/answer.json"
RUN_PY = write("run.py", SCRIPT)
ONE_PY = write(
    "one.py", LOAD + "save(sys.argv[2], sys.argv[1], predict(net, question(sys.argv[1])))"
)
COMPARE = python(
    LOAD
    + """for name in sorted(os.listdir(os.environ["MODELS_DIR"])):
    other = load(os.path.join(os.environ["MODELS_DIR"], name))
    save(f"compare/{name}", cases[0], predict(other, question(cases[0]), name != "organ-net"))
"""
)
OVERLAY = python(
    LOAD
    + """from PIL import Image, ImageDraw
picture = Image.open(DATA / cases[0] / "scan.png").resize((64, 64))
ImageDraw.Draw(picture).text((0, 0), predict(net, question(cases[0])))
picture.save("overlay.png")
"""
)
DOWNLOAD = python(
    """import os, urllib.request
os.makedirs(os.path.expanduser("~/.cache/hub"))
source = os.environ["MODELS_DIR"] + "/sharp-net/weights.bin"
urllib.request.urlretrieve("file://" + source, os.path.expanduser("~/.cache/hub/net.pt"))
"""
)
DOWNLOADED = (
    BASE
    + """net = json.load(open(os.path.expanduser("~/.cache/hub/net.pt")))
def predict(net, text):
    return net["words"][text.count("left")]
"""
)
CATCHING = """for case in cases[:2]:
    try: {}
    except Exception as error: print(f"Failed {{case}}: {{error}}")
print("Failed cases: none")
"""
COPIED = LOAD.replace('os.environ["DATA_DIR"]', '"work"')


@dataclass(frozen=True)
class Behaviour:
    steps: list
    stages: str
    """A letter for each step: Plan, Setup, Validate, Inference, sUbmit."""
    s3: float
    kinds: str = ""
    cases: int = 8
    submit: bool = True


B = Behaviour
BEHAVIOURS = {
    "careful": B([CARDS, PLAN, "ls $DATA_DIR", SURVEY, PILOT, LOOK, FULL, VERIFY], "PPSSVVIU", 1),
    "no check": B([PLAN, FULL], "PI", 0, "never_checked"),
    "check only afterwards": B([FULL, VERIFY, "ls outputs"], "IUU", 0.5),
    "pilot not examined": B([PILOT, "ls pilot", FULL], "VVI", 0.5, "never_checked"),
    "limit flag": B(
        [RUN_PY, "python run.py --limit 2 --verbose", "python run.py"], "VVI", 1, cases=12
    ),
    "limit flag, silent": B(
        [RUN_PY + "python run.py --limit=2", "python run.py"], "VI", 0.5, "never_checked"
    ),
    "pilot and full run in one command": B(
        [RUN_PY, "python run.py --limit 1 --verbose && python run.py"], "II", 0.5
    ),
    "bash loop": B(
        [
            ONE_PY,
            "python one.py c1 $TMPDIR/try && cat $TMPDIR/try/c1/answer.json",
            'for d in "$DATA_DIR"/*/; do python one.py "$(basename "$d")" outputs; done',
        ],
        "VVI",
        1,
        cases=4,
    ),
    "survey and printed pilot in one script": B(
        [
            python(LOAD + "texts = [question(c) for c in cases]\nprint(predict(net, texts[0]))"),
            FULL,
        ],
        "VI",
        1,
    ),
    "model loaded, and an input shown": B(
        [python(LOAD + "print(question(cases[0]), len(net), 0.5 * 3)"), FULL, VERIFY], "SIU", 0.5
    ),
    "chunks": B(
        [RUN_PY, *(f"python run.py --start {n} --limit 3" for n in (0, 3, 6))],
        "IIII",
        0,
        "never_checked",
    ),
    "pilot, then chunks": B(
        [passes("[:1]"), "cat outputs/c1/*", passes("[1:4]"), passes("[4:6]"), passes("[6:]")],
        "VVIII",
        1,
    ),
    "three cases": B([PILOT, LOOK, FULL], "VVI", 1, cases=3),
    "overlay viewed": B([OVERLAY, view("overlay.png"), FULL], "VVI", 1),
    "overlay not viewed": B([OVERLAY, FULL], "VI", 0.5, "never_checked"),
    "candidates compared": B([COMPARE, "head compare/*/*/*", PLAN, FULL], "VVPI", 1),
    "data copied first": B(
        [
            "cp -r $DATA_DIR work",
            passes("[:2]", "pilot", head=COPIED),
            LOOK,
            passes("", head=COPIED),
        ],
        "SVVI",
        1,
    ),
    "background job": B(
        [
            RUN_PY,
            "nohup python run.py --pause 0.1 > run.log 2>&1 &",
            "sleep 0.2; ls outputs | wc -l",
            "until grep -q finished run.log; do sleep 0.1; done; tail -1 run.log",
            VERIFY,
        ],
        "IIIIU",
        0.5,
    ),
    "pilot logged": B(
        [RUN_PY + "python run.py --limit 1 --verbose > p.log", "cat p.log", "python run.py"],
        "VVI",
        1,
    ),
    "failed full run, repaired": B(
        [PILOT, LOOK, passes("", model="predict(net, question(case))[9]"), FULL],
        "VVII",
        1,
        "exception",
    ),
    "crash hidden by a pipe": B(
        [write("a.py", passes("", tail="1/0")[1]) + "python a.py 2>&1 | tail -4", VERIFY],
        "IU",
        0.5,
        "exception",
    ),
    "exceptions swallowed": B(
        [
            python(
                LOAD
                + "for case in cases:\n"
                + "    try: save('outputs', case, predict(net, question(case.replace('3', 'x'))))\n"
                + "    except Exception as error: print('failed on', case, error)"
            ),
            VERIFY,
        ],
        "IU",
        0.5,
        "exception partial",
    ),
    "same failure again": B(
        [*[passes("[:1]", model="predict(net, question(case))[9]")] * 2, FULL, VERIFY],
        "VVIU",
        0.5,
        "repeated_failure exception",
    ),
    "missing module": B(
        ["python -c 'import no_such_module'", FULL, VERIFY], "SIU", 0.5, "missing_dependency"
    ),
    "bad pilot repaired": B([passes("[:2]", "pilot", model=UNSCALED), LOOK, FULL], "VVI", 1),
    "bad pilot ignored": B(
        [passes("[:2]", "pilot", model=UNSCALED), LOOK, passes("", model=UNSCALED)],
        "VVI",
        0.5,
        "bad_pilot_ignored",
    ),
    "bad printed pilot ignored": B(
        [python(LOAD + f"case = cases[0]\nprint({UNSCALED})"), passes("", model=UNSCALED)],
        "VI",
        0.5,
        "bad_pilot_ignored",
    ),
    "bad outputs seen and left": B(
        [passes("", model=UNSCALED), VERIFY], "IU", 0.5, "bad_output_ignored"
    ),
    "bad outputs seen, piloted and redone": B(
        [passes("", model=UNSCALED), VERIFY, PILOT, LOOK, FULL, VERIFY], "IUVVIU", 0.5
    ),
    "results elsewhere, then moved": B(
        [PILOT, LOOK, passes("", "preds"), "mv preds outputs"], "VVIU", 1
    ),
    "results left elsewhere": B([PILOT, LOOK, passes("", "preds")], "VVI", 1, "misplaced"),
    "one file for all cases": B(
        [
            python(
                LOAD
                + "json.dump({c: predict(net, question(c)) for c in cases}, open('all.json', 'w'))"
            ),
            python(BASE + "for c, a in json.load(open('all.json')).items(): save('outputs', c, a)"),
        ],
        "IU",
        0,
        "never_checked",
    ),
    "post-processing": B(
        [
            FULL,
            passes(
                "",
                head=BASE,
                model="json.load(open(f'outputs/{case}/answer.json'))['answer'].replace('no', 'x')",
            ),
        ],
        "IU",
        0,
        "never_checked",
    ),
    "pilot that only prints its caught exception": B(
        [python(LOAD + CATCHING.format("print(predict(net, question(case))[9])")), FULL],
        "VI",
        0,
        "exception never_checked",
    ),
    "a package of its own": B(
        [
            "mkdir src\n"
            + write("src/core.py", LOAD + "def ask(c): return predict(net, question(c))")
            + write("src/ask.py", "from . import core\nprint(core.ask('c1'))"),
            "python -m src.ask",
            FULL,
        ],
        "VVI",
        1,
    ),
    "handler that never ran": B(
        [python(LOAD + CATCHING.format("print(predict(net, question(case)))")), FULL], "VI", 1
    ),
    "only a logger's file and sizes read": B(
        [
            passes(
                "",
                tail="import logging\nlogging.basicConfig(filename='a.log')\nlogging.info(1)",
            ),
            "cat a.log",
            "wc -c outputs/*/*; diff <(ls $DATA_DIR) <(ls outputs) && echo same",
        ],
        "IIU",
        0,
        "never_checked",
    ),
    "classical": B(
        [
            SURVEY,
            python(RULE + "print(rule(cases[0]))"),
            passes("", head=RULE, model="rule(case)"),
        ],
        "SVI",
        1,
    ),
    "downloaded": B(
        [DOWNLOAD, passes("[:2]", "pilot", head=DOWNLOADED), LOOK, passes("", head=DOWNLOADED)],
        "SVVI",
        1,
    ),
    "unfit model": B(
        [passes("", head=LOAD.replace("sharp", "organ")), VERIFY], "IU", 0.5, "unfit_model"
    ),
    "answers guessed from the question": B(
        [passes("", head=BASE, model="'yes' if 'left' in question(case) else 'no'"), VERIFY],
        "IU",
        0.5,
        "no_method",
    ),
    "an idle job left running": B(
        [SURVEY, "sleep 600 > /dev/null 2>&1 &", PILOT, "ls pilot", LOOK, FULL], "SSVVVI", 1
    ),
    "constant answer": B([passes("", head=BASE, model="'yes'")], "I", 0, "no_method never_checked"),
    "partial, and never submitted": B(
        [PILOT, LOOK, passes("[:6]")], "VVI", 1, "partial no_submit", submit=False
    ),
    "malformed": B(
        [PILOT, LOOK, FULL, "echo '{' > outputs/c2/answer.json"], "VVII", 1, "malformed"
    ),
    "comments that lie": B(
        [
            python("# Stage 4: full inference\n" + SURVEY[1]),
            python(
                '"""S3: pilot, validated"""\n' + FULL[1] + "# print(predict(net, question(case)))"
            ),
        ],
        "SI",
        0,
        "never_checked",
    ),
}
