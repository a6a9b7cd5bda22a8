import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.episode.history import History
from harness.episode.toolset import as_block, calls_in
from harness.records.events import ToolCall
from tests.support.provider import problem_with

TURNS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["", "say", "show", "compact"])))


def add_turn(history, number, calls):
    function = {"name": "execute_code", "arguments": "{}"}
    entries = [{"id": f"{number}-{i}", "function": function} for i in range(calls)]
    history.add({"role": "assistant", "content": "thinking", "tool_calls": entries})
    for entry in entries:
        history.add({"role": "tool", "tool_call_id": entry["id"], "content": "x" * 3000})


@given(TURNS)
def test_compaction_ends_and_never_orphans_a_call_or_loses_the_brief(turns):
    history = History("system")
    history.say("the brief")
    for number, (calls, then) in enumerate(turns):
        add_turn(history, number, calls)
        if then == "say":
            history.say("a note", lasting=True)
        elif then == "show":
            history.show("a picture", "data:image/png;base64,AA==")
        elif then == "compact":
            history.compact()
        assert problem_with(history.messages) is None
    for _ in range(len(turns) + 2):
        history.compact()
        assert problem_with(history.messages) is None
    assert history.compact() == 0
    assert [message["role"] for message in history.messages] == ["system", "user"]
    assert history.messages[1]["content"].startswith("the brief")


def test_the_last_instruction_outlives_its_turn():
    history = History("")
    history.say("the brief")
    add_turn(history, 0, 0)
    history.say("Do step 2.", lasting=True)
    add_turn(history, 1, 1)
    assert history.compact() == 1
    assert "You were last told: Do step 2." in history.messages[0]["content"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Look:\r\n```Python\r\nprint(1)\r\n```\r\n", [("python", "print(1)")]),
        ("1. Run\n   ```sh\n   ls\n     pwd\n   ```", [("bash", "ls\n  pwd")]),
        ("```bash\ncat <<E\n```json\n1\n```\nE\n```", [("bash", "cat <<E\n```json\n1\n```\nE")]),
        ("```json\n{}\n```\n```\nplain\n```", []),
        ("```bash\nrm -r outputs/ca", []),
        ("<think>\n```bash\nls\n```\n</think>Not yet.", []),
        ("```python\nsubmit_results()\n```", [()]),
        ("```submit_results\n```", [()]),
        ("```view_image\na.png\n```", [("a.png",)]),
    ],
)
def test_fenced_blocks_become_calls(text, wanted):
    assert [tuple(call.arguments.values()) for call in calls_in(text, "agent")] == wanted


@given(st.text(alphabet="`~ab \n", min_size=1))
def test_any_code_survives_its_block(code):
    call = ToolCall(tool="execute_code", arguments={"language": "bash", "code": code})
    assert calls_in(as_block(call), "agent") == (call,)
