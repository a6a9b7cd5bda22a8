"""What the strict providers share."""

import json

from tests.support.provider import BROKEN_JSON, Fault, rate_limit

RETRIED, BLOCKED, GARBLED, FATAL = "retried", "blocked", "garbled", "fatal"
PICTURE = {"type": "image_url", "image_url": {"url": "data:"}}


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


def error(status, **fields):
    return Fault(status, body=json.dumps({"error": fields}).encode())


def said(role, texts, pictures=0, calls=()):
    """A message in OpenAI's chat format. Each call is an id, a name and arguments."""
    parts = [{"type": "text", "text": text} for text in texts] + [PICTURE] * pictures
    made = [{"id": i, "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls]
    return {"role": role, "content": parts, **({"tool_calls": made} if made else {})}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


class Dialect:
    """`read` raises Refused, or gives the messages and the names of the tools."""

    model: str
    path = "/v1"
    faults = {
        "500": (RETRIED, Fault(500)),
        "429": (RETRIED, rate_limit(0)),
        "504": (RETRIED, Fault(504, body=b"<html>Gateway timeout</html>")),
        "torn body": (RETRIED, BROKEN_JSON),
        "empty body": (RETRIED, Fault(200, body=b"{}")),
        "401": (FATAL, Fault(401, "The key was revoked")),
        "400": (FATAL, Fault(400, "Something about this request is wrong")),
    }
    """Each is how it must end, and a `Fault` or a function that writes the reply."""

    def __init__(self):
        self.given = {}
        """What each reply must come back with, by the id of its first call."""

    def refusal(self, message):
        return Fault(400, message)
