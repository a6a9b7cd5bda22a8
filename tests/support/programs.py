"""Scripts for the mock provider that take the same steps under `react` and under each program.

A step is ("bash", code), ("read", path), ("write", path, text), ("edit", path, old, new) or
("view", path). A list of steps is one reply with several calls.
"""

import json
import re
import shlex

from tests.support.provider import Say

FINISH = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def as_bash(kind, *given):
    if kind == "write":
        return f"cat > {given[0]} <<'END'\n{given[1]}END\n"
    if kind == "edit":
        return shlex.join(["sed", "-i", f"s/{given[1]}/{given[2]}/", given[0]])
    return given[0] if kind == "bash" else f"cat {given[0]}"


def as_patch(kind, path, *texts):
    if kind == "write":
        body = f"*** Add File: {path}\n" + "".join(f"+{line}\n" for line in texts[0].splitlines())
    else:
        body = f"*** Update File: {path}\n@@\n-{texts[0]}\n+{texts[1]}\n"
    return f"*** Begin Patch\n{body}*** End Patch\n"


def _react(kind, *given):
    if kind == "view":
        return "view_image", {"path": given[0]}
    return "execute_code", {"language": "bash", "code": as_bash(kind, *given)}


def _with_file_tools(shell, read, write, edit, root, **more):
    def call(kind, *given):
        if kind == "bash":
            return shell, {"command": given[0]}
        path = {"file_path": f"{root}/{given[0]}"}
        if kind == "edit":
            return edit, {**path, "old_string": given[1], "new_string": given[2], **more}
        return (write, {**path, "content": given[1]}) if kind == "write" else (read, path)

    return call


def _codex(kind, *given):
    if kind in ("write", "edit"):
        return "apply_patch", {"input": as_patch(kind, *given)}
    if kind == "view":
        return "view_image", {"path": given[0]}
    return "exec_command", {"cmd": as_bash(kind, *given)}


def _script(kind, *given):
    """Codex's JavaScript. As models do, it shows the output and not the exit code."""
    tool, arguments = _codex(kind, *given)
    call = f"await tools.{tool}({json.dumps(arguments.get('input', arguments))})"
    shown = {"view_image": "image(({}).image_url);", "exec_command": "text(({}).output);"}
    return shown.get(tool, "text({});").format(call)


def calls_for(request, steps):
    """The steps in whichever tools the request offers."""
    tools = request.tools
    if "exec" in tools:
        return [("exec", {"input": "\n".join(_script(*step) for step in steps)})]
    if "Bash" in tools:
        root = re.search(r"Primary working directory: (/[^\\]+)", json.dumps(request.body))[1]
        call = _with_file_tools("Bash", "Read", "Write", "Edit", root)
    elif "run_shell_command" in tools:
        names = ("run_shell_command", "read_file", "write_file", "replace")
        call = _with_file_tools(*names, ".", instruction="Change it.")
    elif "exec_command" in tools:
        call = _codex
    elif "bash" in tools:
        return [("bash", {"command": as_bash(*step)}) for step in steps]
    else:
        call = _react
    return [call(*step) for step in steps]


def ending(request):
    if "submit_results" in request.tools:
        return Say(calls=[("submit_results", {})])
    return Say(calls=[("bash", {"command": FINISH})]) if "bash" in request.tools else Say("Done.")


def following(*replies):
    """A script of these replies, and then the ending. A reply may also be a script, or a Say."""
    pending = iter(replies)

    def script(request):
        if not request.tools:
            return "A title"
        reply = next(pending, ending)
        if isinstance(reply, tuple | list):
            return Say(calls=calls_for(request, [reply] if isinstance(reply, tuple) else reply))
        return reply(request) if callable(reply) else reply

    return script
