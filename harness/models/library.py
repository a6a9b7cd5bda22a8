"""The one place where litellm is loaded and called."""

from __future__ import annotations

import gc
import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Without these, importing litellm downloads a price list and loads any `.env` that it finds.
_QUIET_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
}
_LISTED_UNDER = {"ollama_chat": "ollama", "vertex_ai_beta": "vertex_ai"}
_ROUTE = re.compile(r"^(converse|invoke|responses)/")
_CLAUDE = re.compile(r"claude-[a-z]+-\d+([-.]\d{1,2}(?!\d))?")
_loading = threading.Lock()
_table: dict[str, dict[str, Any]] = {}


def litellm() -> Any:
    with _loading:
        return _load()


def completion(**arguments: Any) -> dict[str, Any]:
    """One attempt, as an OpenAI chat completion, with litellm's own price of it as `cost`.

    A benchmark may replace this function.
    """
    response = litellm().completion(**arguments)
    cost = response._hidden_params.get("response_cost")
    return {**response.model_dump(warnings=False), "cost": cost}


def table_entry(provider: str, name: str) -> dict[str, Any]:
    """Prices and abilities as litellm ships them. Its `get_model_info` may use the network."""
    litellm()
    provider, name = _LISTED_UNDER.get(provider, provider), _ROUTE.sub("", name)
    entry = _table.get(f"{provider}/{name}") or _table.get(name) or {}
    return entry if str(entry.get("litellm_provider")).startswith(provider) else {}


def claude_entry(name: str) -> dict[str, Any]:
    """Anthropic's own entry for a Claude model that some other route serves."""
    family = _CLAUDE.search(name.lower())
    return table_entry("anthropic", family[0].replace(".", "-")) if family else {}


def declare_vision(provider: str, name: str) -> None:
    """For DeepSeek, litellm drops images unless its own table says that the model can see."""
    if provider == "deepseek":
        entry = {"litellm_provider": provider, "mode": "chat", "supports_vision": True}
        litellm().register_model({f"{provider}/{name}": entry})


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Searching what litellm's import creates, and never frees, is a quarter of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


@cache
def _load() -> Any:
    os.environ.update(_QUIET_IMPORT)
    with _without_collecting():
        import litellm

    litellm.telemetry = False
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings|Items? .* TypedDict")
    _table.update({name: dict(entry) for name, entry in litellm.model_cost.items()})
    return litellm
