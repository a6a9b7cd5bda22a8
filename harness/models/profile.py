"""What is known of a model: the user's settings, and litellm's table for the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from harness.base.errors import UserError
from harness.base.secrets import public_url
from harness.base.settings import ModelSettings
from harness.models import addresses
from harness.models.library import claude_entry, declare_vision, litellm, table_entry
from harness.models.pricing import Prices, find_prices

NO_KEY = "not-needed"
"""Sent in place of a key, since litellm would otherwise fall back on another provider's."""
_OLLAMA_WINDOW = 32_768  # its own default is 4,096 tokens, past which it cuts without a word
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")


@dataclass(frozen=True)
class Profile:
    model: str
    provider: str
    name: str
    """Without the provider's prefix."""
    api_base: str | None
    """An address that the user chose, by a setting or in the environment."""
    address: str | None
    """Where calls go, if that is known."""
    key: str | None = field(repr=False)
    prices: Prices | None
    context_window: int | None
    max_reply: int | None
    """The longest reply that a call can bring."""
    reply_limit: int | None
    """The longest reply that the model can write."""
    vision: bool
    tool_calls: bool
    listed: bool
    """Whether litellm's table has the model."""
    accepts: frozenset[str]
    """The OpenAI parameters that litellm can hand to it."""
    needs_reasoning_field: bool = False
    """Whether every reply must go back with `reasoning_content`, even one that had none."""
    retired: str | None = None
    """A warning, if the table says that its provider has withdrawn it."""

    @property
    def is_claude(self) -> bool:
        return "claude" in self.name.lower()

    @property
    def binds_reasoning(self) -> bool:
        """From Claude 5.1 on, a thinking block is refused once anything before it has changed."""
        version = _VERSION.search(self.name.lower())
        return self.is_claude and (not version or (int(version[1]), int(version[2] or 0)) >= (5, 1))

    @property
    def cuts_replies_short(self) -> bool:
        """Whether a reply gets far less than `reply_limit` unless that is asked for."""
        roomy = (self.reply_limit or 0) < (self.context_window or 0)
        return self.is_claude or (roomy and self.provider in ("bedrock", "deepseek"))

    @property
    def states_cost(self) -> bool:
        """OpenRouter says in each reply what it billed."""
        return self.provider == "openrouter" or "//openrouter.ai/" in (self.address or "")

    @property
    def needs_cache_marks(self) -> bool:
        """Claude caches only what is marked. Other providers find a stable prefix themselves."""
        routed = self.provider in ("bedrock", "vertex_ai", "openrouter", "azure_ai")
        return self.provider == "anthropic" or (routed and self.is_claude)

    def recorded(self) -> dict[str, Any]:
        rates = self.prices.tiers[0] if self.prices else None
        return {
            "model": self.model,
            "provider": self.provider,
            "address": self.address and public_url(self.address),
            "input_price": rates and rates.input,
            "output_price": rates and rates.output,
            "cached_price": rates and rates.cached,
            "context_window": self.context_window,
            "vision": self.vision,
            "tool_calls": self.tool_calls,
            **({"retired": self.retired} if self.retired else {}),
        }


def find_profile(settings: ModelSettings) -> Profile:
    """Raises UserError for a model that cannot be called. Nothing is sent."""
    model = (settings.model or "").strip()
    if not model:
        raise UserError("No model is named. Give one, such as `--model openai/gpt-5.6`.")
    name, provider, found_key, found_address = _route(model, settings)
    api_base = (settings.api_base or "").strip() or addresses.address_from_environment(provider)
    _check_address(model, provider, api_base)
    own = table_entry(provider, name)
    entry = claude_entry(name) | own  # a gateway has its own prices, but the model is the same
    if settings.vision:
        declare_vision(provider, name)
    accepts = litellm().get_supported_openai_params(name, provider) or ()
    window = settings.context_window or entry.get("max_input_tokens")
    if provider.startswith("ollama"):
        window = window or _OLLAMA_WINDOW
    tool_calls = entry.get("supports_function_calling", "tools" in accepts or not entry)
    return Profile(
        model=model,
        provider=provider,
        name=name,
        api_base=api_base,
        address=api_base or found_address or addresses.home_address(provider),
        key=_key(settings, provider, api_base, found_key),
        prices=find_prices(settings, own),
        context_window=window,
        max_reply=settings.max_tokens or entry.get("max_output_tokens") or window,
        reply_limit=entry.get("max_output_tokens"),
        vision=bool(entry.get("supports_vision")) if settings.vision is None else settings.vision,
        tool_calls=bool(tool_calls) if settings.tool_calls is None else settings.tool_calls,
        listed=bool(own),
        accepts=frozenset(accepts),
        needs_reasoning_field=provider in ("deepseek", "moonshot")
        or (provider == "openai" and "deepseek" in name.lower()),
        retired=_retired(model, own),
    )


def _retired(model: str, entry: Mapping[str, Any]) -> str | None:
    day, successor = entry.get("deprecation_date"), entry.get("successor_model")
    if not day or day > datetime.now(UTC).date().isoformat():
        return None
    instead = f" Its successor is {successor}." if successor else ""
    return f"{model} was due to be withdrawn on {day}, so calls to it may fail.{instead}"


def _route(model: str, settings: ModelSettings) -> tuple[str, str, str | None, str | None]:
    try:
        name, provider, key, address = litellm().get_llm_provider(model)
    except Exception:
        name = ""
    if not name:
        example = f"openai/{model}" if settings.api_base else "openai/gpt-5.6"
        raise UserError(
            f"Unknown provider or model {model!r}. Write PROVIDER/NAME, such as `{example}`."
        )
    return name, provider, key, address


def _check_address(model: str, provider: str, api_base: str | None) -> None:
    if api_base is None and provider in addresses.SELF_HOSTED:
        raise UserError(f"{model} needs its server's address. Give --api-base URL.")
    if api_base is not None and addresses.origin(api_base) is None:
        raise UserError(
            f"The address of {model}, {public_url('//' + api_base.split('@')[-1])[2:]!r}, is not "
            "an HTTP URL. Write it like http://127.0.0.1:8000/v1."
        )


def _key(
    settings: ModelSettings, provider: str, api_base: str | None, found: str | None
) -> str | None:
    if settings.api_key_env is not None:
        return _named_key(settings.api_key_env)
    if provider in addresses.SIGNED_IN:
        return None
    if key := addresses.usual_key(provider):
        return _sendable(key, addresses.key_variables(provider)[0])
    if provider == "azure" and any(map(os.environ.get, ("AZURE_AD_TOKEN", "AZURE_CLIENT_ID"))):
        return None
    if api_base is not None or provider.startswith("ollama"):
        return NO_KEY
    if found:
        return found
    raise UserError(
        f"{settings.model} needs a key. Set {addresses.key_variables(provider)[0]}, or give "
        "--api-base for a server that needs none."
    )


def _named_key(variable: str) -> str:
    if not (variable.isidentifier() and (variable.isupper() or variable in os.environ)):
        # Not echoed: people paste the key itself here.
        raise UserError("`api_key_env` must be the name of a variable that holds the key.")
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UserError(f"{variable}, which `api_key_env` names, is not set. Export the key there.")
    return _sendable(key, variable)


def _sendable(key: str, variable: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"The key in {variable} holds a line break or a stray sign. Set it again.")
    return key
