"""Other agents' calls and results. The results are as the pinned programs word them."""

import subprocess

import pytest

from harness.agents.translate.calls import polled_job, translate
from harness.agents.translate.results import as_result, job_ending, read_told
from harness.records.events import ToolCall

PATCH = "*** Begin Patch\n*** Add File: a\n+x\n*** Delete File: b\n*** End Patch"
CODEX = "Chunk ID: c8c554\nWall time: 4.0 seconds\nProcess {}\nOriginal token count: 0\nOutput:\n{}"
GEMINI = "<untrusted_context>\n{}\n</untrusted_context>"
SCRIPT = "Script completed\nWall time 0.4 seconds\nOutput:\n\n"


def said(tool, arguments):
    call = translate(ToolCall(tool=tool, arguments=arguments))
    return call and (call.tool, *call.arguments.values())


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("Bash", {"command": "ls"}, "ls"),
        ("shell", {"command": ["/bin/bash", "-lc", "ls -l"]}, "ls -l"),
        ("exec_command", {"cmd": ["cat", "a b"], "workdir": "/tmp"}, "cd /tmp\ncat 'a b'"),
        ("run_shell_command", {"command": "view", "dir_path": "."}, "view"),
        ("bash_command", {"keystrokes": "ls\n"}, "ls\n"),
        ("str_replace_editor", {"command": "view", "path": "a.py"}, "cat a.py"),
        ("Edit", {"file_path": "a", "new_string": "x"}, "cat >> a <<'EOF'\nx\nEOF\n"),
        ("apply_patch", {"input": PATCH}, "cat > a <<'EOF'\nx\nEOF\nrm b\n"),
        ("Grep", {"pattern": "a b"}, "grep -r 'a b' ."),
        ("exec", {"input": 'text(await tools.exec_command({"cmd": "a\\n\\"b\\""}))'}, 'a\n"b"'),
        ("exec", {"input": "const cmd = `tools.x()`; tools.exec_command({cmd})"}, "tools.x()"),
        ("exec", {"input": "// it's\ntools.exec_command({cmd:'a'});tools.x({cmd:'b'})"}, "a\nb"),
    ],
)
def test_a_call_is_said_as_a_command(tool, arguments, code):
    assert said(tool, arguments) == ("execute_code", "bash", code)


@pytest.mark.parametrize(
    ("tool", "arguments", "wanted"),
    [
        ("execute_ipython_cell", {"code": "1"}, ("execute_code", "python", "1")),
        ("Read", {"file_path": "a.PNG"}, ("view_image", "a.PNG")),
        ("exec", {"input": "tools.view_image({path: 'a.png'})"}, ("view_image", "a.png")),
        ("finish", {"message": "done"}, ("submit_results",)),
        ("click", {"x": 1}, ("click", 1)),
        ("TodoWrite", {"todos": []}, None),
        ("collaboration__spawn_agent", {"message": "go"}, None),
        ("exec", {"input": "text(1)"}, None),
    ],
)
def test_other_calls(tool, arguments, wanted):
    assert said(tool, arguments) == wanted


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_stdin", {"session_id": 7}),
        ("exec", {"input": 'text(await tools.write_stdin({session_id: 7, chars: ""}))'}),
        ("Read", {"file_path": "/tmp/claude-0/x/tasks/7.output"}),
    ],
)
def test_a_look_at_a_job_is_no_action(tool, arguments):
    call = ToolCall(tool=tool, arguments=arguments)
    assert (polled_job(call), translate(call)) == ("7", None)


def test_a_written_file_becomes_a_command_that_writes_the_same(tmp_path):
    arguments = {"file_path": "it's.txt", "content": "$HOME\nEOF\nEOF_\n`x`\n"}
    subprocess.run(["bash", "-c", said("Write", arguments)[2]], cwd=tmp_path, check=True)
    assert (tmp_path / "it's.txt").read_text() == arguments["content"]


@pytest.mark.parametrize(
    ("text", "failed", "exit_code", "stdout"),
    [
        ("Exit code 127\nnot found", True, 127, "not found"),
        ("exit code 3", False, 0, "exit code 3"),
        ("(Bash completed with no output)", False, 0, ""),
        ("no such file", True, 1, "no such file"),
        (CODEX.format("exited with code 0", "exit code 3\n"), None, 0, "exit code 3\n"),
        (SCRIPT + '{"exit_code":4,"output":"b"}', None, 4, "b"),
        (GEMINI.format("Output: hi\nExit Code: 3\nProcess Group PGID: 29"), None, 3, "hi"),
        (GEMINI.format("Output: (empty)\nProcess Group PGID: 29"), None, 0, ""),
        ('{"returncode": -1, "output": "exit code 0"}', None, -1, "exit code 0"),
        ('{"output": "x", "metadata": {"exit_code": 2}}', None, 2, "x"),
        (
            "a\n[Command finished with exit code 1]",
            None,
            1,
            "a\n[Command finished with exit code 1]",
        ),
        ("a\nTraceback (most recent call last):\nKeyError", None, 1, "a\n"),
        ('{"answer": "no"}', None, 0, '{"answer": "no"}'),
    ],
)
def test_a_result_gives_the_commands_own_output_and_exit_code(text, failed, exit_code, stdout):
    result = as_result(ToolCall(tool="execute_code"), read_told(text, failed))
    assert (result.exit_code, result.stdout) == (exit_code, stdout)


@pytest.mark.parametrize(
    "text",
    [
        CODEX.format("running with session ID 7", ""),
        SCRIPT + '{"session_id":7,"output":""}',
        "Command running in background with ID: 7. Output is being written to: /tasks/7.output.",
        "Command did not complete within its 1s timeout and was moved to the background (ID: 7).",
        GEMINI.format("Command moved to background (PID: 7). Output hidden."),
    ],
)
def test_a_command_that_runs_on_is_known_by_its_job(text):
    told = read_told(text)
    assert (told.running, told.job) == (True, "7")


def test_each_job_in_a_list_has_its_own_end():
    listed = "- [PID 7] RUNNING: `a`\n- [PID 29] EXITED: `b` (Exit Code: 4)"
    assert [job_ending(listed, job) for job in ("7", "29", "2")] == [None, 4, None]
