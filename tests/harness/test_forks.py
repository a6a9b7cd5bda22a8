"""Forks of really executed runs, against a scripted provider."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import medstage
from harness.base.errors import UserError
from harness.records.trace import read_trace
from harness.report.build import write_report
from sandboxes.registry import get_backend
from tests.support import cli
from tests.support.needs import need
from tests.support.provider import Provider, Say, bash, call, submit, text_of
from tests.support.runs import run
from tests.support.scripts import APPROVAL, role_of
from tests.support.tasks import ANSWER_ALL

LOOK = "cat $DATA_DIR/q0/question.json; cp $DATA_DIR/q0/scan.png look.png"
STEPS = [
    Say("First a look.", bash(LOOK).calls, fields={"reasoning_content": "Hm."}),
    call("view_image", path="look.png"),
    bash(ANSWER_ALL),
    bash("cat outputs/q*/answer.json"),
    submit(),
]


def following(steps):
    def script(request):
        return steps[request.turn] if role_of(request) == "agent" else APPROVAL

    return script


def fork(parent, at, agent=None, hint="", **settings):
    point = {"run": parent.run_dir, "at": at, "hint": hint}
    task = json.loads(Path(parent.run_dir, "run.json").read_text())["task"]["folder"]
    runs = Path(parent.run_dir).parent
    return run(runs, task, agent or {}, fork=point, **{"sandbox": "auto", **settings})


def fingerprint(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return [(p, p.stat().st_mtime_ns, hashlib.sha256(p.read_bytes()).hexdigest()) for p in files]


def graded(result):
    return result.status, result.scores, result.criteria, result.errors, result.actions


def without_ids(messages):
    return [(m["role"], text_of(m), len(m.get("tool_calls", ()))) for m in messages]


def test_an_unchanged_fork_sends_what_its_parent_sent_and_pays_only_for_new_turns(tmp_path, tiny):
    with Provider(following(STEPS)) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings(vision=True))
        before, sent, billed = fingerprint(parent.run_dir), provider.requests[:], provider.cost
        forked = fork(parent, 4)
    assert [request.turn for request in provider.requests[5:]] == [3, 4]
    assert provider.requests[5].body == sent[3].body
    assert graded(forked) == graded(parent)
    assert forked.usage.turns == 5
    assert forked.usage.cost_usd == pytest.approx(provider.cost - billed)
    assert (forked.parent.run_dir, forked.parent.turn) == (parent.run_dir, 4)
    assert forked.parent.differences == forked.warnings[1:] == ()
    assert fingerprint(parent.run_dir) == before


def test_a_design_of_two_roles_regains_its_state(tmp_path, tiny):
    def script(request):
        if role_of(request) == "critic":
            return "VERDICT: revise" if request.turn == 0 else "VERDICT: approve"
        return [bash("true"), bash("ls"), bash(ANSWER_ALL), submit()][request.turn]

    with Provider(script) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings(agent="reflect"))
        sent = provider.requests[:]
        forked = fork(parent, 3)
    assert graded(forked) == graded(parent)
    again = provider.requests[len(sent) :]
    assert [role_of(request) for request in again] == ["agent", "agent", "critic"]
    assert without_ids(again[-1].messages) == without_ids(sent[-1].messages)


PACKAGE = """
mkdir -p w/yes-1.dist-info; cd w; echo 'WORD = "yes"' > yes.py
printf 'Metadata-Version: 2.1\\nName: yes\\nVersion: 1\\n' > yes-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > yes-1.dist-info/WHEEL
touch yes-1.dist-info/RECORD; python -m zipfile -c ../yes-1-py3-none-any.whl *; cd ..; rm -r w
pip install -q --no-index yes-1-py3-none-any.whl 2> /dev/null
"""
JOB = """
cat > job.py <<'END'
import json, os, time, yes
time.sleep(0.3)
for case in os.listdir(os.environ["DATA_DIR"]):
    os.makedirs(f"outputs/{case}")
    json.dump({"answer": yes.WORD}, open(f"outputs/{case}/answer.json", "w"))
END
nohup python job.py > job.log 2>&1 &
"""


@pytest.mark.parametrize("backend", ["docker", "bubblewrap"])
def test_every_turn_gives_the_parents_scores_after_an_install_and_a_job(tmp_path, tiny, backend):
    need(get_backend(backend).unavailable() is None, f"needs {backend}")
    # The job gets on while the model thinks, and nothing waits for it.
    late = Say(calls=bash("cat outputs/q0/answer.json").calls, seconds=2.5)
    steps = [bash(PACKAGE), bash(JOB), late, submit()]
    with Provider(following(steps)) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings(), sandbox=backend)
        forks = [fork(parent, turn) for turn in (1, 2, 3, 4)]
    assert parent.scores.task == 0.75
    assert [(f.sandbox, f.scores, f.parent.differences) for f in forks] == [
        (backend, parent.scores, ())
    ] * 4


def test_a_command_that_gives_something_else_is_named(tmp_path, tiny):
    flag = tmp_path / "flag"
    steps = [bash("echo same; date +%N"), bash(f"mkdir {flag}"), bash(ANSWER_ALL), submit()]
    with Provider(following(steps)) as provider:
        forked = fork(run(tmp_path / "runs", tiny, provider.settings()), 4)
    assert [(one.turn, one.why) for one in forked.parent.differences] == [
        (1, "its stdout differs at line 2"),
        (2, "it ended with status 1, and in the parent it ended with status 0"),
    ]


def test_another_model_is_handed_the_turns_and_a_hint_outlives_a_second_fork(tmp_path, tiny):
    with Provider(following(STEPS)) as first, Provider(following(STEPS)) as second:
        parent = run(tmp_path / "runs", tiny, first.settings(vision=True, temperature=0.3))
        other = second.settings(model="openai/blind")
        forked = fork(parent, 3, other, hint="Answer yes.")
        again = fork(forked, 5)
    opening, last = second.requests[0], second.requests[-1]
    assert (len(first.requests), len(second.requests), second.rejected) == (5, 4, [])
    assert "temperature" not in opening.body
    assert "image_url" not in json.dumps(opening.messages)
    assert text_of(opening.messages[2]) == "First a look."
    assert opening.messages[-1] == {"role": "user", "content": "Answer yes."}
    assert last.body == second.requests[2].body
    assert forked.name == "react (openai/blind)"
    assert graded(again) == graded(forked) == graded(parent)


def test_the_earlier_turns_count_against_the_limits(tmp_path, tiny):
    with Provider(lambda request: bash("true")) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings(), max_cost=0.003)
        forked = fork(parent, parent.usage.turns)
        longer = fork(parent, parent.usage.turns + 1, max_cost=1, max_turns=parent.usage.turns + 2)
    assert parent.status == forked.status == "cost_limit"
    assert forked.usage.turns == parent.usage.turns > 1
    assert (longer.status, longer.usage.turns) == ("turn_limit", parent.usage.turns + 2)


def test_a_run_without_whole_replies_is_handed_over(tmp_path, tiny):
    with Provider(following(STEPS)) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings(vision=True))
        trace = Path(parent.run_dir, "trace.jsonl")
        lines = [e.model_dump_json(exclude={"message", "image"}) for e in read_trace(trace)]
        trace.write_text("\n".join(lines) + "\n")
        forked = fork(parent, 4)
    assert without_ids(provider.requests[5].messages) == without_ids(provider.requests[3].messages)
    assert graded(forked) == graded(parent)


def test_an_episode_starts_from_a_fork(tmp_path, tiny):
    with medstage.episode(tiny, runs=tmp_path / "runs", sandbox="local") as parent:
        parent.step("execute_code", {"language": "bash", "code": ANSWER_ALL})
        parent.step("execute_code", {"language": "bash", "code": "rm -r outputs"})
    point = {"run": parent.result.run_dir, "at": 2}
    with medstage.episode(tiny, runs=tmp_path / "runs", fork=point) as episode:
        assert "mkdir -p outputs/$name" in episode.brief and "rm -r" not in episode.brief
        episode.step("submit_results")
    assert (parent.result.scores.task, episode.result.scores.task) == (0, 0.75)
    with pytest.raises(UserError, match="driven from outside"):
        fork(parent.result, 2)


def test_what_cannot_be_rebuilt_is_refused_before_it_starts(tmp_path, tiny):
    def script(request):
        if request.turn == 1:
            return bash(f"touch {text_of(request.messages[-1]).split()[-1]}/file")
        return submit() if request.turn else bash("pwd")

    with Provider(script) as provider:
        parent = run(tmp_path / "runs", tiny, provider.settings())
    with pytest.raises(UserError, match="turns 1 to 3, not 4"):
        fork(parent, 4)
    with pytest.raises(UserError, match="Turn 2 names the parent's own workspace"):
        fork(parent, 3)
    with pytest.raises(UserError, match="reads no hint"):
        fork(run(tmp_path / "other", tiny, "noop"), 1, hint="Try harder.")
    shutil.copytree(tiny / "public/q0", tiny / "public/q9")
    shutil.copytree(tiny / "private/q0", tiny / "private/q9")
    with pytest.raises(UserError, match="is not the one that"):
        fork(parent, 1)
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_the_search_names_the_turn_at_which_the_run_went_wrong(tmp_path, tiny):
    """The agent errs once, at turn 2, and its later turns follow from that."""
    erred = []

    def script(request):
        word = "yes" if erred else "maybe"
        erred.extend([True] * (request.turn == 1))
        answer = ANSWER_ALL.replace("""'{"answer": "yes"}'""", '"$(cat word)"')
        choose = f"""echo '{{"answer": "{word}"}}' > word"""
        return [bash("ls $DATA_DIR"), bash(choose), bash(answer), submit()][request.turn]

    runs = tmp_path / "runs"
    with Provider(script) as provider:
        parent = run(runs, tiny, provider.settings())
        command = ("fork", parent.run_dir, "--at", "all", "--repeats", 2, "--runs", runs)
        search = cli.medstage_json(*command)
        calls = len(provider.requests)
        assert "Lost at turn 2." in cli.medstage(*command).stdout
    assert calls == len(provider.requests) == 4 + 2 * (4 + 3 + 2 + 1)
    assert [point["successes"] for point in search["points"]] == [2, 2, 0, 0]
    assert (search["lost"], search["success"]) == ([2, 2], 0.375)
    assert search["p"] == pytest.approx(3 / 70)  # three places, and 1 in C(8, 4) at the best
    summary = write_report(runs, tmp_path / "report")
    assert (summary.runs, summary.pools[0].agents[0].measures["task"].mean) == (1, 0)
    assert [found.verdict for found in summary.forks] == ["Lost at turn 2."]
    assert "Lost at turn 2." in (tmp_path / "report/index.html").read_text()
