"""OpenAI's chat protocol, and the demands that those who copy it add."""

import json
import re

from tests.support.provider import count, text_of
from tests.support.strict.base import (
    BLOCKED,
    FATAL,
    GARBLED,
    PICTURE,
    RETRIED,
    Dialect,
    error,
    require,
)


def ending(reason, text="", **more):
    def write(dialect):
        reply = dialect.write({}, text, [], 100, 1)
        reply["choices"][0] |= {"finish_reason": reason, **more}
        return reply

    return write


class Chat(Dialect):
    model = "openai/gpt-5.2"
    keys = {"role", "content", "tool_calls", "tool_call_id", "name"}
    faults = Dialect.faults | {
        "content_filter": (BLOCKED, ending("content_filter", "The scan sho")),
        "refusal": (BLOCKED, ending("stop", message={"role": "assistant", "refusal": "No."})),
        "filtered prompt": (BLOCKED, error(400, code="content_filter", message="Filtered.")),
        "no reason": (RETRIED, ending(None, "Next I will")),
        "no credit": (FATAL, error(429, code="insufficient_quota", message="Over quota.")),
    }

    def read(self, body):
        messages = []
        for message in body["messages"]:
            require(message.keys() <= self.keys, f"Unknown {message.keys() - self.keys}")
            content = message.get("content")
            if isinstance(content, list):
                pictured = any("image_url" in part for part in content)
                require(not pictured or message["role"] == "user", "Only a user sends images")
                content = [PICTURE if "image_url" in part else part for part in content]
            if message["role"] == "assistant":
                self.check(message, (message.get("tool_calls") or [{}])[0].get("id"))
            messages.append({**message, "content": content})
        return messages, [tool["function"]["name"] for tool in body.get("tools", ())]

    def check(self, reply, call_id):
        pass

    def extras(self, call_id):
        return {}

    def write(self, body, text, calls, prompt, output):
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
                for i, n, a in calls
            ]
        message |= self.extras(calls[0][0] if calls else None)
        finish = "tool_calls" if calls else "stop"
        return {
            "id": "chatcmpl-scripted",
            "object": "chat.completion",
            "created": 1,
            "model": self.model.partition("/")[2],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
            },
        }


class OpenRouter(Chat):
    model = "openrouter/google/gemini-3.8-flash"
    keys = Chat.keys | {"reasoning", "reasoning_content", "reasoning_details"}
    faults = Dialect.faults | {
        "error": (RETRIED, ending("error", "Next I", error={"code": 502, "message": "Gone"})),
        "bare error": (RETRIED, ending("error")),
        "error in a 200": (RETRIED, error(200, code=502, message="Provider returned error")),
        "moderation": (BLOCKED, error(403, code=403, message='Input was flagged for "violence"')),
        "native block": (BLOCKED, ending("stop", native_finish_reason="PROHIBITED_CONTENT")),
        "malformed": (GARBLED, ending("error", native_finish_reason="MALFORMED_FUNCTION_CALL")),
    }

    def check(self, reply, call_id):
        if call_id in self.given:
            same = reply.get("reasoning_details") == self.given[call_id]
            require(same, "Function call is missing a thought_signature")

    def extras(self, call_id):
        details = [{"type": "reasoning.encrypted", "data": f"secret-{call_id}", "index": 0}]
        self.given |= {call_id: details} if call_id else {}
        return {"reasoning": "Thinking.", "reasoning_details": details}

    def refusal(self, message):
        return error(400, code=400, message="Provider returned error", metadata={"raw": message})


class DeepSeek(Chat):
    model = "deepseek/deepseek-v4-pro"
    keys = Chat.keys | {"reasoning_content"}
    faults = Dialect.faults | {
        "no resource": (RETRIED, ending("insufficient_system_resource", "Next I")),
        "risk": (BLOCKED, error(400, message="Content Exists Risk")),
        "402": (FATAL, error(402, message="Insufficient Balance")),
    }

    def check(self, reply, call_id):
        thought = self.given.get(call_id) or reply.get("reasoning_content")
        require(
            thought is not None and reply.get("reasoning_content") == thought,
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )

    def extras(self, call_id):
        thought = "" if len(self.given) % 2 else f"About {call_id}."
        self.given |= {call_id: thought} if call_id else {}
        return {"reasoning_content": thought}


class Mistral(Chat):
    model = "mistral/mistral-large-latest"
    faults = Dialect.faults | {"error": (RETRIED, ending("error", "Next I"))}

    def read(self, body):
        roles = " ".join(message["role"] for message in body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
        require(not roles.endswith("assistant"), "Expected last role User or Tool")
        return super().read(body)

    def check(self, reply, call_id):
        named = call_id is None or re.fullmatch("[a-zA-Z0-9]{9}", call_id)
        require(named, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")


class Vllm(Chat):
    model = "hosted_vllm/local-model"
    window = 32_768
    faults = Dialect.faults | {"abort": (RETRIED, ending("abort", "Next I"))}

    def read(self, body):
        asked = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        require(
            asked + sum(count(text_of(message)) for message in body["messages"]) <= self.window,
            f"'max_tokens' is too large: {asked}. This model's maximum context length is "
            f"{self.window} tokens.",
        )
        return super().read(body)
