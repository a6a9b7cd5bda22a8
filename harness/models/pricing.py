"""What a call cost, and the most that it can cost."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.base.settings import ModelSettings

_MILLION = 1e6
_CACHE_WRITE_FACTOR = 1.25  # Anthropic's, for a cache that lives five minutes
_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_READ, _WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"
_LONG_PROMPT = re.compile(rf"{_INPUT}(_above_(\d+)k_tokens)")


@dataclass(frozen=True)
class Tokens:
    input: int = 0
    """Tokens read from the cache or written to it are among them."""
    cached: int = 0
    cache_written: int = 0
    output: int = 0


@dataclass(frozen=True)
class Rates:
    """In US dollars per million tokens, for a prompt of more than `above` tokens."""

    input: float
    output: float
    cached: float
    cache_written: float
    above: int = 0


@dataclass(frozen=True)
class Prices:
    tiers: tuple[Rates, ...]
    users: bool = False
    """Whether the user set any of them. Otherwise litellm's sum stands, which knows more rules."""

    def cost(self, tokens: Tokens) -> float:
        rates = self._rates(tokens.input)
        fresh = max(tokens.input - tokens.cached - tokens.cache_written, 0)
        cached = tokens.cached * rates.cached + tokens.cache_written * rates.cache_written
        return (fresh * rates.input + cached + tokens.output * rates.output) / _MILLION

    def bound(self, input_tokens: int, output_tokens: int) -> float:
        rates = self._rates(input_tokens)
        dearest = max(rates.input, rates.cached, rates.cache_written)
        return (input_tokens * dearest + output_tokens * rates.output) / _MILLION

    def _rates(self, input_tokens: int) -> Rates:
        return next((r for r in reversed(self.tiers) if input_tokens > r.above), self.tiers[0])


def find_prices(settings: ModelSettings, entry: Mapping[str, Any]) -> Prices | None:
    """The user's prices over those of litellm's `entry`. None unless both main ones are known."""
    given = {_INPUT: settings.input_price, _OUTPUT: settings.output_price}
    given[_READ] = settings.cached_price
    own = {key: price for key, price in given.items() if price is not None}
    listed = {
        key: value * _MILLION
        for key, value in (_from_ranges(entry) | dict(entry)).items()
        if "cost" in key and isinstance(value, int | float)
    }
    if _INPUT in own:  # the list's cache prices and tiers belong to the list's input price
        listed = {key: listed[key] for key in (_OUTPUT,) if key in listed}
    known = listed | own
    if _INPUT not in known or _OUTPUT not in known:
        return None
    steps = sorted((int(m[2]) * 1000, m[1]) for key in known if (m := _LONG_PROMPT.fullmatch(key)))
    return Prices(tuple(_tier(known, own, *step) for step in [(0, ""), *steps]), bool(own))


def _from_ranges(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Qwen's `tiered_pricing`, under the keys that other models have for long prompts."""
    prices: dict[str, Any] = {}
    for tier in entry.get("tiered_pricing", ()):
        start = int(tier.get("range", [0])[0]) // 1000
        suffix = f"_above_{start}k_tokens" if start else ""
        prices |= {key + suffix: value for key, value in tier.items()}
    return prices


def _tier(known: Mapping[str, float], own: Mapping[str, float], above: int, suffix: str) -> Rates:
    def price(key: str, default: float = 0.0) -> float:
        return round(own.get(key, known.get(key + suffix, known.get(key, default))), 9)

    fresh = price(_INPUT)
    written = price(_WRITE, fresh * _CACHE_WRITE_FACTOR)
    return Rates(fresh, price(_OUTPUT), price(_READ, fresh), written, above)
