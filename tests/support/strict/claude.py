"""Claude, by Anthropic's Messages protocol and by Bedrock's Converse."""

import hashlib
import json

from tests.support.provider import Fault
from tests.support.strict.base import (
    BLOCKED,
    GARBLED,
    RETRIED,
    Dialect,
    error,
    require,
    result,
    said,
)


def ending(reason, text=""):
    def write(dialect):
        blocks = [dialect.text(text)] if text else []
        return dialect.reply(blocks, reason, 100, 1)

    return write


def unmarked(value):
    """Marks for the cache may move without unbinding a thought."""
    if isinstance(value, list):
        return [unmarked(v) for v in value if not (isinstance(v, dict) and "cachePoint" in v)]
    if isinstance(value, dict):
        return {key: unmarked(v) for key, v in value.items() if key != "cache_control"}
    return value


class Anthropic(Dialect):
    """It thinks before each call, and binds each thought to all that came before the reply."""

    model = "anthropic/claude-opus-5-5"
    path = ""
    limit = 128_000
    faults = Dialect.faults | {
        "529": (RETRIED, error(529, type="overloaded_error", message="Overloaded")),
        "refusal": (BLOCKED, ending("refusal")),
        "refusal in mid-reply": (BLOCKED, ending("refusal", "The slide sho")),
        "filtered": (BLOCKED, error(400, message="Output blocked by content filtering policy")),
        "no reason": (RETRIED, ending(None, "Next I")),
    }

    def read(self, body):
        require(self.asked(body) == self.limit, f"It would be cut at {self.asked(body)} tokens")
        turns = unmarked(body["messages"])
        roles = [turn["role"] for turn in turns]
        require(roles == ["user", "assistant"] * (len(turns) // 2) + ["user"], "Roles alternate")
        messages = [said("system", [block["text"] for block in unmarked(body.get("system", []))])]
        for number, turn in enumerate(turns):
            blocks = [self.plain(block) for block in turn["content"]]
            kinds = [kind for kind, _ in blocks]
            texts, calls, results, thoughts = (
                [value for kind, value in blocks if kind == wanted]
                for wanted in ("text", "call", "result", "thought")
            )
            require(blocks and all(map(str.strip, texts)), "Text blocks must not be blank")
            require(kinds[: len(results)] == ["result"] * len(results), "Results must come first")
            if thoughts:
                self.check(body, number, blocks, thoughts[0])
            messages += [result(*pair) for pair in results]
            if texts or calls or "image" in kinds:
                messages.append(said(turn["role"], texts, kinds.count("image"), calls))
        return messages, self.tools(body)

    def check(self, body, number, blocks, signature):
        require(signature in self.given, "Invalid `signature` in `thinking` block")
        prefix, given = self.given[signature]
        require(blocks == given, "`thinking` blocks must remain as in the original response")
        require(
            prefix == self.prefix(body, number),
            "Invalid `signature` in `thinking` block. It is bound to a different conversation.",
        )

    def prefix(self, body, turns):
        parts = [body.get("system"), self.tools(body), body["messages"][:turns]]
        return hashlib.sha256(json.dumps(unmarked(parts), sort_keys=True).encode()).hexdigest()

    def write(self, body, text, calls, prompt, output):
        first = f"signature-{len(self.given)}"
        blocks = [self.thought(first), *([self.text(text)] if text else [])]
        for number, call in enumerate(calls):
            blocks += [self.thought(f"{first}-{number}"), self.text("And.")] if number else []
            blocks.append(self.call(*call))
        prefix = self.prefix(body, len(body["messages"]))
        self.given[first] = (prefix, [self.plain(block) for block in blocks])
        return self.reply(blocks, "tool_use" if calls else "end_turn", prompt, output)

    def asked(self, body):
        return body.get("max_tokens")

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def plain(self, block):
        match block:
            case {"type": "thinking", "signature": signature}:
                return "thought", signature
            case {"type": "tool_use"}:
                return "call", (block["id"], block["name"], block["input"])
            case {"type": "tool_result"}:
                return "result", (block["tool_use_id"], block["content"])
        return block["type"], block.get("text")

    def text(self, text):
        return {"type": "text", "text": text}

    def thought(self, signature):
        return {"type": "thinking", "thinking": "Hm.", "signature": signature}

    def call(self, call_id, name, arguments):
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def reply(self, blocks, reason, prompt, output):
        return {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": self.model.partition("/")[2],
            "content": blocks,
            "stop_reason": reason,
            "usage": {"input_tokens": prompt, "output_tokens": output},
        }


class Bedrock(Anthropic):
    model = "bedrock/converse/us.anthropic.claude-opus-5-5"
    faults = Dialect.faults | {
        "guardrail": (BLOCKED, ending("guardrail_intervened", "Sorry, I cannot answer.")),
        "content_filtered": (BLOCKED, ending("content_filtered")),
        "malformed output": (RETRIED, ending("malformed_model_output")),
        "malformed": (GARBLED, ending("malformed_tool_use")),
    }

    def refusal(self, message):
        return Fault(400, body=json.dumps({"message": message}).encode())

    def asked(self, body):
        return body.get("inferenceConfig", {}).get("maxTokens", 4096)

    def tools(self, body):
        listed = unmarked(body.get("toolConfig", {}).get("tools", []))
        return [tool["toolSpec"]["name"] for tool in listed]

    def plain(self, block):
        match block:
            case {"reasoningContent": {"reasoningText": {"signature": signature}}}:
                return "thought", signature
            case {"toolUse": use}:
                return "call", (use["toolUseId"], use["name"], use["input"])
            case {"toolResult": given}:
                return "result", (given["toolUseId"], given["content"][0]["text"])
        return next(iter(block)), block.get("text")

    def text(self, text):
        return {"text": text}

    def thought(self, signature):
        return {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": signature}}}

    def call(self, call_id, name, arguments):
        return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}

    def reply(self, blocks, reason, prompt, output):
        usage = {"inputTokens": prompt, "outputTokens": output, "totalTokens": prompt + output}
        message = {"role": "assistant", "content": blocks}
        return {"output": {"message": message}, "stopReason": reason, "usage": usage}
