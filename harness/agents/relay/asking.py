"""Put a program's question to the run's model, which may lack some of what the program wants."""

from __future__ import annotations

import re
from typing import Any

from harness.agents.relay.protocol import Json, Question, Unsupported, text_part
from harness.base.settings import MAIN_ROLE
from harness.episode.metered import MeteredModel
from harness.episode.tools import Machinery
from harness.models.client import Rejected
from harness.models.library import litellm
from harness.models.reply import ChatMessage, Reply
from harness.records.events import RELAY_ROLE, Message

ASIDE_ROLE = "housekeeping"
# Programs send these whatever the model is. One that the model does not have cannot be set.
_KNOBS = (
    *("verbosity", "parallel_tool_calls", "top_k", "top_p", "temperature", "seed"),
    *("presence_penalty", "frequency_penalty", "thinking", "reasoning_effort"),
)
BLIND = "The model cannot see pictures."


class Asker:
    """With `adapts`, the program was set up by us, and cannot mend its requests itself."""

    def __init__(self, machinery: Machinery, adapts: bool) -> None:
        self._machinery, self._adapts = machinery, adapts
        self._models = {
            aside: MeteredModel(machinery, ASIDE_ROLE if aside else MAIN_ROLE, passes_refusals=True)
            for aside in (False, True)
        }
        self._profile = self._models[False].profile
        self._settings = machinery.settings.for_role(MAIN_ROLE)
        self._refused: set[str] = set()
        self._warned: set[str] = set()
        self.blind = adapts and not self._profile.vision

    def ask(self, question: Question, messages: list[ChatMessage], aside: bool) -> Reply:
        """Raises Unsupported, ContextOverflow, Rejected or Stop."""
        messages = [self._unseen(message) for message in messages] if self.blind else messages
        while True:
            parameters = self._fitted(question.parameters, quiet=aside)
            try:
                return self._models[aside].complete(messages, question.tools, parameters)
            except Rejected as error:
                named = [k for k in _KNOBS if k in parameters and _names(k, str(error))]
                # "thinking" is also what a provider calls the blocks that it may refuse.
                if not (self._adapts and named) or "block" in str(error):
                    raise
                self._refused.add(named[0])

    def _fitted(self, wanted: Json, quiet: bool) -> Json:
        """The run's own settings win. Nothing is left out without a word."""
        fitted: Json = {}
        for name, value in wanted.items():
            own = getattr(self._settings, "reasoning_effort" if name == "thinking" else name, None)
            if own is not None or (name, value) == ("tool_choice", "auto"):
                continue
            if name not in self._refused and self._takes(name, value):
                fitted[name] = value
            elif name not in self._refused and name != "thinking" and self._only_server_knows():
                fitted[name] = value
                fitted["allowed_openai_params"] = [*fitted.get("allowed_openai_params", ()), name]
            elif name not in _KNOBS:
                raise Unsupported(f"the parameter {name!r}, which {self._profile.model} lacks")
            elif not quiet:
                self._warn(f"The program asked for a `{name}` that {self._profile.model} lacks.")
        return fitted

    def _takes(self, name: str, value: Any) -> bool:
        profile = self._profile
        if name == "max_tokens":
            return True
        if name == "top_k":  # not OpenAI's, so litellm hands it to any server
            return profile.provider not in ("openai", "azure") or not profile.listed
        try:
            litellm().utils.get_optional_params(
                model=profile.name,
                custom_llm_provider=profile.provider,
                drop_params=False,
                **{name: value},
            )
        except Exception:
            return False
        return name in profile.accepts

    def _only_server_knows(self) -> bool:
        compatible = ("openai", *litellm().openai_compatible_providers)
        return not self._profile.listed and self._profile.provider in compatible

    def _unseen(self, message: ChatMessage) -> ChatMessage:
        parts = message["content"]
        if not isinstance(parts, list) or all("text" in part for part in parts):
            return message
        self._warn("The program showed a picture to a model without `vision`, which was told so.")
        return message | {"content": [p if "text" in p else text_part(BLIND) for p in parts]}

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            with self._machinery.tools.infrastructure():
                self._machinery.trace.append(Message(role=RELAY_ROLE, text=text))


def _names(knob: str, refusal: str) -> bool:
    spelt = r"\w*effort|think\w*" if knob == "reasoning_effort" else knob
    return re.search(rf"\b({spelt})\b", refusal) is not None
