"""Loopback providers that refuse what the real ones refuse, one for each protocol.

    with Strict("anthropic", script) as provider:
        run(runs, agent=provider.settings())

A script sees each request in OpenAI's chat format, whatever was sent. Besides a `Say` or a
`Fault`, it may give the name of one of the dialect's `faults`. The rules come from the providers'
references and from reports of their refusals. No hosted provider was called to confirm them.
"""

import dataclasses

from tests.support.provider import Fault, Provider, Request, Say, count
from tests.support.strict.base import Refused
from tests.support.strict.chat import Chat, DeepSeek, Mistral, OpenRouter, Vllm
from tests.support.strict.claude import Anthropic, Bedrock
from tests.support.strict.others import Gemini, Ollama, Responses

DIALECTS = {
    dialect.__name__.lower(): dialect
    for dialect in (
        *(Chat, Responses, Anthropic, Bedrock, Gemini),
        *(OpenRouter, DeepSeek, Mistral, Vllm, Ollama),
    )
}
AWS = {
    "AWS_ACCESS_KEY_ID": "scripted",
    "AWS_SECRET_ACCESS_KEY": "scripted-secret",
    "AWS_REGION_NAME": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
"""Bedrock's requests are signed, so these must be in the environment."""


class Strict(Provider):
    def __init__(self, dialect, script, **options):
        super().__init__(script, **options)
        self.dialect = DIALECTS[dialect]()
        self.bodies = []
        """Each request as it was sent."""

    def settings(self, **more):
        address = f"http://127.0.0.1:{self.port}{self.dialect.path}"
        return {"model": self.dialect.model, "api_base": address, "vision": True, **more}

    def answer(self, request):
        if request.path == "/api/show":  # litellm asks Ollama what a model can do
            return {"capabilities": ["completion", "tools", "vision"], "template": "tools"}
        self.bodies.append(request.body)
        try:
            messages, tools = self.dialect.read(request.body)
        except Refused as refusal:
            self.rejected.append(str(refusal))
            return self.dialect.refusal(str(refusal))
        messages = [m for m in messages if m["role"] != "system" or m["content"]]
        tools = [{"function": {"name": name}} for name in tools]
        body = {"messages": messages, "tools": tools, "sent": request.body}
        return super().answer(dataclasses.replace(request, body=body))

    def _write(self, request: Request, step: Say):
        tokens = sum(map(count, request.messages)), count([step.text, step.calls])
        faults = self.dialect.faults
        if step.text in faults:
            answer = faults[step.text][1]
            return answer if isinstance(answer, Fault) else answer(self.dialect)
        calls = [(f"call{next(self._ids):05}", *pair) for pair in step.calls]
        return self.dialect.write(request.body["sent"], step.text, calls, *tokens)
