"""Ask the agent, once it has submitted, how it thinks it did."""

from __future__ import annotations

from contextlib import suppress

from harness.base.errors import InfraError
from harness.base.secrets import encodable
from harness.episode.tools import SUBMIT, Machinery, Outcome
from harness.models.dialects import ChatMessage
from harness.records.events import FORECAST_ROLE, BaseEvent, Message, ToolCall, ToolResult
from harness.records.trace import read_trace

QUESTION = """\
The run is over, and your answer changes no score. Use no tool. What task score do you expect for \
the outputs that you submitted, from 0 to 1, by the metric in the brief? And which cases do you \
doubt? Answer with one JSON object in this form:

{"task_score": NUMBER, "doubted_cases": [CASE_IDS]}"""


def ask_for_forecast(machinery: Machinery) -> None:
    """In the conversation that submitted. The trace has ended, so no limit or score is touched.

    A failure is in the trace as any other, and leaves the forecast null.
    """
    trace, conversations = machinery.trace, machinery.conversations
    if not conversations:
        return
    events = read_trace(trace.path)
    calls = [event for event in events if isinstance(event, ToolCall)]
    results = {event.action: event for event in events if isinstance(event, ToolResult)}
    texts = {c.call_id: Outcome(c, results[c.action]).text for c in calls if c.action in results}
    role = next((call.role for call in calls if call.tool == SUBMIT), "")
    last = conversations.get(role) or [*conversations.values()][-1]
    answers: list[ChatMessage] = [
        {
            "role": "tool",
            "tool_call_id": call["id"],
            "content": encodable(texts.get(call["id"], "This call was not carried out.")),
        }
        for call in last.reply.message.get("tool_calls", ())
    ]
    question = {"role": "user", "content": QUESTION}
    messages = [*last.messages[: last.length], last.reply.message, *answers, question]

    def record(event: BaseEvent) -> None:
        trace.append(event.model_copy(update={"role": FORECAST_ROLE}))

    with suppress(InfraError):
        record(Message(text=QUESTION))
        last.model.complete(messages, last.tools, record)
