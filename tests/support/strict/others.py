"""Gemini's generateContent, OpenAI's Responses, and Ollama's chat."""

import itertools
import json

from tests.support.provider import count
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


def candidate(reason, parts=None, prompt=100, output=0):
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    counts = {"promptTokenCount": prompt, "candidatesTokenCount": output}
    return {
        "candidates": [{"index": 0, **content, **({"finishReason": reason} if reason else {})}],
        "usageMetadata": {**counts, "totalTokenCount": prompt + output},
    }


class Gemini(Dialect):
    model = "gemini/gemini-3.8-flash"
    path = "/v1beta"
    faults = Dialect.faults | {
        "blockReason": (BLOCKED, lambda _: {"promptFeedback": {"blockReason": "OTHER"}}),
        "IMAGE_SAFETY": (BLOCKED, lambda _: candidate("IMAGE_SAFETY")),
        "SAFETY": (BLOCKED, lambda _: candidate("SAFETY", [{"text": "The sc"}])),
        "OTHER": (RETRIED, lambda _: candidate("OTHER")),
        "no reason": (RETRIED, lambda _: candidate(None, [{"text": "Next I"}])),
        "no candidates": (RETRIED, lambda _: {"usageMetadata": {"promptTokenCount": 9}}),
        "malformed": (GARBLED, lambda _: candidate("MALFORMED_FUNCTION_CALL")),
    }

    def read(self, body):
        system = body.get("system_instruction") or body.get("systemInstruction") or {"parts": []}
        messages, ids = [said("system", [part["text"] for part in system["parts"]])], []
        numbers = itertools.count()
        for turn in body["contents"]:
            parts = turn["parts"]
            texts = [part["text"] for part in parts if part.get("text") and not part.get("thought")]
            calls = [p for p in parts if p.keys() & {"functionCall", "function_call"}]
            answers = [p.get("functionResponse") or p.get("function_response") for p in parts]
            answers = list(filter(None, answers))
            require(len(answers) == len(ids), "Responses must equal the calls of the turn before")
            pairs = zip(ids, answers, strict=True)
            messages += [result(id_, answer["response"]["content"]) for id_, answer in pairs]
            made = [part.get("functionCall") or part["function_call"] for part in calls]
            if calls:
                signature = self.given.get(json.dumps(made[0]["args"]))
                sent = calls[0].get("thoughtSignature")
                require(sent and signature in (None, sent), "A call lacks its thought_signature")
            ids = [f"call{next(numbers)}" for _ in calls]
            pictures = sum(bool(part.keys() & {"inlineData", "inline_data"}) for part in parts)
            made = [(id_, c["name"], c["args"]) for id_, c in zip(ids, made, strict=True)]
            if texts or made or pictures:
                role = "assistant" if turn.get("role") == "model" else "user"
                messages.append(said(role, texts, pictures, made))
        declared = [next(iter(tool.values())) for tool in body.get("tools", ())]
        return messages, [function["name"] for group in declared for function in group]

    def write(self, body, text, calls, prompt, output):
        parts = [{"functionCall": {"name": name, "args": given}} for _, name, given in calls]
        if calls:
            signature = self.given.setdefault(json.dumps(calls[0][2]), f"c2ln{calls[0][0][1:]}")
            parts[0]["thoughtSignature"] = signature
        return candidate("STOP", [{"text": text}] * bool(text) + parts, prompt, output)


def response(output=(), prompt=100, written=1, **fields):
    return {
        "id": "resp_scripted",
        "object": "response",
        "created_at": 1,
        "model": "gpt-5.6",
        "status": "completed",
        "output": list(output),
        "usage": {
            "input_tokens": prompt,
            "output_tokens": written,
            "total_tokens": prompt + written,
        },
        **fields,
    }


def words(**part):
    head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return {**head, "content": [{"type": "output_text", "annotations": [], **part}]}


class Responses(Dialect):
    model = "openai/responses/gpt-5.6"
    faults = Dialect.faults | {
        "filtered": (
            BLOCKED,
            lambda _: response(
                status="incomplete", incomplete_details={"reason": "content_filter"}
            ),
        ),
        "refusal": (BLOCKED, lambda _: response([words(type="refusal", refusal="No.")])),
        "policy": (BLOCKED, error(400, code="bio_policy", message="This was not answered.")),
        "failed": (
            RETRIED,
            lambda _: response(status="failed", error={"code": "server_error", "message": "Oops"}),
        ),
    }

    def read(self, body):
        messages, thought = [said("system", [body.get("instructions", "")])], None
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                thought = item.get("encrypted_content")
            elif kind == "function_call":
                wanted = self.given.get(item["call_id"], thought)
                require(thought == wanted, "A call came without its required 'reasoning' item")
                call = (item["call_id"], item["name"], json.loads(item["arguments"]))
                if messages[-1]["role"] != "assistant":
                    messages.append(said("assistant", []))
                made = said("assistant", [], calls=[call])["tool_calls"]
                messages[-1].setdefault("tool_calls", []).extend(made)
            elif kind == "function_call_output":
                given = item["output"]
                text = given if isinstance(given, str) else given[0]["text"]
                messages.append(result(item["call_id"], text))
            else:
                parts = item["content"]
                parts = [{"text": parts}] if isinstance(parts, str) else parts
                texts = [part["text"] for part in parts if "text" in part]
                messages.append(said(item["role"], texts, len(parts) - len(texts)))
        return messages, [tool["name"] for tool in body.get("tools", ())]

    def write(self, body, text, calls, prompt, output):
        secret = f"encrypted-{len(self.given)}-{prompt}"
        self.given |= {call_id: secret for call_id, _, _ in calls}
        thought = {"type": "reasoning", "id": f"rs_{prompt}", "summary": []}
        items = [{**thought, "encrypted_content": secret}, *[words(text=text)] * bool(text)]
        for call_id, name, given in calls:
            call = {"call_id": call_id, "name": name, "arguments": json.dumps(given)}
            items.append({"type": "function_call", "id": f"fc_{call_id}", **call})
        return response(items, prompt, output)


class Ollama(Dialect):
    model = "ollama_chat/local-model"
    path = ""
    faults = Dialect.faults | {
        "not done": (RETRIED, lambda self: self.write({}, "Next", [], 9, 1) | self.unfinished),
    }
    unfinished = {"done": False, "done_reason": None}

    def read(self, body):
        messages, ids, numbers = [], [], itertools.count()
        for message in body["messages"]:
            if message["role"] == "tool":
                messages.append(result(ids.pop(0), message["content"]))
                continue
            made = [call["function"] for call in message.get("tool_calls") or ()]
            ids = [f"call{next(numbers)}" for _ in made]
            calls = [(i, c["name"], c["arguments"]) for i, c in zip(ids, made, strict=True)]
            pictures = len(message.get("images") or ())
            messages.append(said(message["role"], [message.get("content", "")], pictures, calls))
        window = body.get("options", {}).get("num_ctx", 4096)
        require(sum(map(count, messages)) <= window, "The real server would cut this silently")
        return messages, [tool["function"]["name"] for tool in body.get("tools", ())]

    def write(self, body, text, calls, prompt, output):
        made = [{"function": {"name": name, "arguments": given}} for _, name, given in calls]
        return {
            "model": "local-model",
            "message": {"role": "assistant", "content": text, "tool_calls": made},
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": prompt,
            "eval_count": output,
        }
