"""Turn a conversation into the arguments of one call, and learn what a server refuses."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from harness.base.settings import ModelSettings
from harness.models.dialects import ChatMessage, sendable, without_reasoning
from harness.models.failures import Failure
from harness.models.profile import Profile

_EXPERIMENT_SETTINGS = (
    *("temperature", "top_p", "reasoning_effort", "max_tokens"),
    *("logprobs", "top_logprobs"),
)
_REPLY_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens|maximum tokens", re.IGNORECASE)
_UNBOUND = re.compile(r"bound to a different conversation|Invalid `?signature`? in `?thinking")


class Composer:
    def __init__(self, settings: ModelSettings, profile: Profile, seed: int | None) -> None:
        self._settings = settings
        self._profile = profile
        self._seed = seed if "seed" in profile.accepts else None
        self._limits_replies = True
        self._unbound: set[str] = set()
        """Reasoning that the provider no longer takes back."""

    def arguments(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[Mapping[str, Any]] | None,
        parameters: Mapping[str, Any],
    ) -> dict[str, Any]:
        """For litellm. The user's settings stand over a program's `parameters`."""
        profile = self._profile
        chosen = experiment_parameters(self._settings, profile)
        if tools and "tools" not in profile.accepts:
            chosen["allowed_openai_params"] = [*chosen.get("allowed_openai_params", ()), "tools"]
        if forced := parameters.get("allowed_openai_params"):
            chosen["allowed_openai_params"] = [*chosen.get("allowed_openai_params", ()), *forced]
        if self._unbound:
            messages = [
                without_reasoning(m) if _reasoning(m) in self._unbound else m for m in messages
            ]
        optional = {
            **parameters,
            "max_tokens": self._reply_limit(parameters.get("max_tokens")),
            "num_ctx": profile.context_window if profile.provider.startswith("ollama") else None,
            "tools": list(tools) if tools else None,
            "seed": self._seed,
            "extra_body": deepcopy(self._settings.extra_body) or None,  # litellm changes it
            "api_base": profile.api_base,
            "api_key": profile.key,
        }
        return {
            **{name: value for name, value in optional.items() if value is not None},
            **chosen,
            "model": profile.model,
            "messages": sendable(messages, profile),
            "timeout": self._settings.request_timeout,
            "max_retries": 0,
            "drop_params": True,
        }

    def learns_from(
        self, failure: Failure, arguments: Mapping[str, Any], messages: Sequence[ChatMessage]
    ) -> bool:
        """Whether the next `arguments` will mend this refusal. The user's settings never change.

        A server behind a gateway or an alias has demands that its name does not tell.
        """
        cause, profile = failure.cause, self._profile
        if failure.kind == "overflow":  # vLLM counts the longest reply against the context
            too_long = not profile.cuts_replies_short
        elif failure.kind == "rejected":
            too_long = bool(_REPLY_LIMIT.search(cause))
        else:
            return False
        if too_long and "max_tokens" in arguments and self._settings.max_tokens is None:
            self._limits_replies = False
        elif failure.kind == "overflow":
            return False
        elif "seed" in cause and "seed" in arguments:
            self._seed = None
        elif "reasoning_content" in cause and not profile.needs_reasoning_field:
            self._profile = replace(profile, needs_reasoning_field=True)
        elif _UNBOUND.search(cause) and (
            new := {*map(_reasoning, messages)} - self._unbound - {""}
        ):
            self._unbound |= new
        else:
            return False
        return True

    def _reply_limit(self, asked: int | None) -> int | None:
        """None leaves it to the server, which gives what the context has room for."""
        profile = self._profile
        if not self._limits_replies:
            return None
        if profile.cuts_replies_short:
            return min(filter(None, (asked, profile.reply_limit)), default=None)
        most = asked and min(asked, profile.reply_limit or asked)
        return None if most and most * 2 > (profile.context_window or most * 2) else most


def experiment_parameters(settings: ModelSettings, profile: Profile) -> dict[str, Any]:
    """The settings that a user varies. `checks` refuses any that litellm would drop."""
    given = {name: getattr(settings, name) for name in _EXPERIMENT_SETTINGS}
    chosen = {name: value for name, value in given.items() if value is not None}
    if "top_logprobs" in chosen:  # it is refused alone
        chosen.setdefault("logprobs", True)
    unknown = [name for name in chosen if name not in profile.accepts]
    if unknown and not profile.listed:  # only the server can say whether it takes them
        chosen["allowed_openai_params"] = unknown
    return chosen


def _reasoning(message: ChatMessage) -> str:
    return str(message.get("thinking_blocks") or message.get("reasoning_details") or "")
