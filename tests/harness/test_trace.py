import json
from contextlib import closing

import pytest

from harness.base.errors import UserError
from harness.base.secrets import Redactor, public_url
from harness.records.events import Message, ToolResult
from harness.records.trace import Trace, read_trace


def write(path, *texts):
    with closing(Trace(path)) as trace:
        for text in texts:
            trace.append(Message(text=text))


def test_every_event_carries_the_common_keys(tmp_path):
    write(tmp_path / "t", "a", "b")
    lines = [json.loads(line) for line in (tmp_path / "t").read_text().splitlines()]
    assert [(e["format"], e["seq"], e["type"], e["turn"], e["action"]) for e in lines] == [
        (1, 1, "message", 0, None),
        (1, 2, "message", 0, None),
    ]


def test_a_line_torn_anywhere_is_ignored_and_the_trace_goes_on(tmp_path):
    path = tmp_path / "t"
    write(path, "first", "sécond")
    whole = path.read_bytes()
    for cut in range(whole.index(b"\n") + 1, len(whole) - 1):
        path.write_bytes(whole[:cut])
        assert [event.text for event in read_trace(path)] == ["first"]
        write(path, "third")
        assert [(e.seq, e.text) for e in read_trace(path)] == [(1, "first"), (2, "third")]


def test_a_whole_last_line_without_its_end_is_kept(tmp_path):
    path = tmp_path / "t"
    write(path, "first")
    path.write_bytes(path.read_bytes().rstrip())
    write(path, "second")
    assert [event.text for event in read_trace(path)] == ["first", "second"]


def test_damage_before_the_last_line_is_an_error(tmp_path):
    path = tmp_path / "t"
    write(path, "first")
    path.write_bytes(b"{oops\n" + path.read_bytes())
    with pytest.raises(UserError, match="line 1"):
        read_trace(path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "t").write_text('{"format": 2, "type": "message", "text": ""}\n')
    with pytest.raises(UserError, match="upgrade"):
        read_trace(tmp_path / "t")


def test_keys_and_lone_surrogates_never_reach_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-first-secret")
    monkeypatch.setenv("ODD_NAME", "second-secret")
    with closing(Trace(tmp_path / "t", Redactor(["ODD_NAME"]))) as trace:
        trace.append(ToolResult(stdout="sk-first-secret second-secret \udc80\u2028."))
        trace.append(ToolResult(stdout='a "sk-first-secret"'))
    assert [event.stdout for event in read_trace(tmp_path / "t")] == [
        "[hidden] [hidden] \ufffd\u2028.",
        'a "[hidden]"',
    ]


def test_an_address_loses_its_credentials():
    assert public_url("https://me:pw@example.org:8/v1?key=abc") == "https://example.org:8/v1"


def test_a_listener_is_shown_no_key_and_a_plain_word_is_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "onlyletters")
    monkeypatch.setenv("SORT_KEY", "workspace")
    heard = []
    with closing(Trace(tmp_path / "t", listener=heard.append)) as trace:
        trace.append(Message(text="workspace/onlyletters"))
    assert [event.text for event in heard] == ["workspace/[hidden]"]
