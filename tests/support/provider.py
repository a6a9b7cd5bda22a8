"""A scripted model provider on loopback. It speaks OpenAI's protocol, and some of Anthropic's.

    with Provider(solve_demo) as provider:
        run(runs, agent=provider.settings())

A script is a function of the `Request`, or a list that is used up in order. It gives a `Say`
(see `bash`, `call`, `submit`), plain text, or a `Fault`. Token counts are the provider's own.
"""

import contextlib
import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRICES = {"input_price": 2.0, "output_price": 10.0, "cached_price": 0.5}


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments: a dict, or raw text."""
    finish: str | None = None
    fields: dict = field(default_factory=dict)
    """Added to the message, such as `reasoning_content`. For Anthropic, `blocks` come first."""
    usage: bool = True
    seconds: float = 0.0
    beside: dict = field(default_factory=dict)
    """Added to OpenAI's choice, such as `logprobs`."""


@dataclass
class Fault:
    status: int = 500
    message: str = "scripted fault"
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    hang: bool = False
    """Answer nothing until the provider closes."""
    trickle: bool = False
    """Send blanks for ever, as some gateways do."""


def call(tool, text="", **arguments):
    return Say(text, [(tool, arguments)])


def bash(code):
    return call("execute_code", language="bash", code=code)


def submit():
    return call("submit_results")


def rate_limit(seconds=1):
    return Fault(429, "Rate limit reached", {"Retry-After": str(seconds)})


HANG = Fault(hang=True)
BROKEN_JSON = Fault(200, body=b'{"id": "x", "choices": [{"mess')


@dataclass
class Request:
    path: str
    headers: dict
    """With lower-case names."""
    body: dict
    time: float

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def system(self):
        return "".join(text_of(m) for m in self.messages if m["role"] == "system")

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def turn(self):
        """How many replies the conversation already has."""
        return sum(message["role"] == "assistant" for message in self.messages)


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def count(value):
    return len(json.dumps(value)) // 4 + 1


def solve_demo(request):
    """Solves any demo as `baseline` does, under any design. Keeps no state."""
    from tests.support.scripts import play

    return play(request)


class Provider:
    """`key`, if given, is required. Past `context_window` tokens a request is refused."""

    def __init__(self, script=solve_demo, *, key=None, context_window=None, port=0):
        steps = None if callable(script) else iter(script)
        self.script = script if steps is None else lambda _: next(steps, Fault(400, "script ended"))
        self.key, self.context_window = key, context_window
        self.requests, self.rejected = [], []
        self.replies = self.input_tokens = self.cached_tokens = self.output_tokens = 0
        self.in_flight = self.most_in_flight = 0
        self.closing, self._lock, self._ids = threading.Event(), threading.Lock(), itertools.count()
        self._prompts = set()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.provider = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def settings(self, **more):
        """Agent settings that call this provider, with `PRICES`."""
        known = {"model": "openai/scripted", "api_base": self.url, "max_tokens": 8000}
        return {**known, **PRICES, **more}

    @property
    def cost(self):
        """What it would bill at `PRICES`."""
        fresh = self.input_tokens - self.cached_tokens
        return (fresh * 2.0 + self.cached_tokens * 0.5 + self.output_tokens * 10.0) / 1e6

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            step = self._refusal(request) or self.script(request)
            step = Say(step) if isinstance(step, str) else step
            if isinstance(step, Fault):
                return step
            self.closing.wait(step.seconds)
            return self._write(request, step)
        finally:
            with self._lock:
                self.in_flight -= 1

    def _write(self, request, step):
        calls = [(f"call_{next(self._ids)}", *pair) for pair in step.calls]
        write = _anthropic if request.path.partition("?")[0].endswith("/messages") else _openai
        return write(step, calls, *self._bill(request, step))

    def _refusal(self, request):
        sent = request.headers.get("x-api-key") or request.headers.get("authorization", "")
        if self.key and sent.removeprefix("Bearer ") != self.key:
            return Fault(401, f"Incorrect API key provided: {sent}")
        if self.context_window and sum(map(count, request.messages)) > self.context_window:
            return Fault(
                400, f"This model's maximum context length is {self.context_window} tokens"
            )
        if problem := problem_with(request.messages):
            self.rejected.append(problem)
            return Fault(400, problem)
        return None

    def _bill(self, request, step):
        """The longest earlier prompt that this one begins with counts as cached."""
        prefix, total, cached = None, 0, 0
        with self._lock:
            for message in request.messages:
                prefix, total = hash((prefix, json.dumps(message))), total + count(message)
                cached = total if prefix in self._prompts else cached
            self._prompts.add(prefix)
            output = count([step.text, step.calls])
            self.replies += 1
            self.input_tokens += total
            self.cached_tokens += cached
            self.output_tokens += output
        return total, cached, output


def problem_with(messages):
    """What real providers refuse."""
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "a tool message answers no tool call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            break
        calls = message.get("tool_calls") or []
        if not calls and not message.get("content"):
            return "a message is empty"
        waiting = {entry["id"] for entry in calls}
        if len(waiting) < len(calls):
            return "two tool calls have one id"
        for entry in calls:
            try:
                assert isinstance(json.loads(entry["function"]["arguments"]), dict)
                assert entry["function"]["name"].replace("-", "_").isidentifier()
            except (ValueError, AssertionError):
                return "a tool call is malformed"
    return f"tool calls have no answer: {sorted(waiting)}" if waiting else None


def _openai(step, calls, prompt, cached, output):
    message = {"role": "assistant", "content": step.text or None}
    if calls:
        message["tool_calls"] = [
            {
                "id": id_,
                "type": "function",
                "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
            }
            for id_, name, a in calls
        ]
    finish = step.finish or ("tool_calls" if calls else "stop")
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [
            {"index": 0, "message": message | step.fields, "finish_reason": finish, **step.beside}
        ],
        **({"usage": usage} if step.usage else {}),
    }


def _anthropic(step, calls, prompt, cached, output):
    blocks = list(step.fields.get("blocks", ()))
    blocks += [{"type": "text", "text": step.text}] if step.text else []
    blocks += [{"type": "tool_use", "id": i, "name": name, "input": a} for i, name, a in calls]
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached}
    return {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": blocks,
        "stop_reason": step.finish or ("tool_use" if calls else "end_turn"),
        "usage": step.fields.get("usage") or {**usage, "output_tokens": output},
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        provider = self.server.provider
        with contextlib.suppress(OSError):  # the client may have been killed, or have given up
            length = int(self.headers["Content-Length"])
            if len(sent := self.rfile.read(length)) < length:
                return
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = provider.answer(Request(self.path, headers, json.loads(sent), time.time()))
            if not isinstance(answer, Fault):
                self._send(200, json.dumps(answer).encode())
            elif answer.hang:
                provider.closing.wait()
            elif answer.trickle:
                self._send(200, None)
                while not provider.closing.wait(0.05):
                    self.wfile.write(b" ")
            else:
                error = json.dumps({"error": {"message": answer.message, "type": "scripted"}})
                self._send(answer.status, answer.body or error.encode(), answer.headers)

    def _send(self, status, body, headers=None):
        self.send_response(status)
        length = {} if body is None else {"Content-Length": str(len(body))}
        for name, value in {
            "Content-Type": "application/json",
            **length,
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body or b"")
