"""Keep apart the runs that have one default name, and were not set up alike."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.base.hashing import short_hash
from harness.records.record import RunRecord
from harness.report.pools import grouped
from harness.report.rows import Row, Setup

_OF_THE_AGENT = "agent."
_NO_EFFECT = re.compile(
    r"(.*\.)?(api_base|api_key_env|request_timeout|max_wait|\w+_price|concurrency|calls_per_minute)"
    r"|agent\.(name|mounts|env\..*)|(judge|fork)(\..*)?"
    r"|task|tier|probe|start_at|seed|forecast|sandbox|scratch|prune|trust_code|model_cache"
)
"""How a model is reached and paid, where a run takes place, and what a report sorts by anyway."""
_WORDS = ("model", "reasoning_effort", "network")
_HASHED = re.compile(r"#[0-9a-f]{6}")
MIXED = "They share a name, but differ in {}. Give each its own `name` to see them apart."


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def without_text(record: RunRecord) -> dict[str, Any]:
    """The settings that can change a result, by dotted key. A hash stands for any free text."""
    found = dict(flattened(record.settings))
    found.pop("agent.agent", None)  # `react` is the same whether or not it was asked for
    if record.agent.skills:  # what they say matters, and not where they lie
        found["agent.skills"] = f"#{record.agent.skills[:6]}"
    return {
        key: _plain(key, value) for key, value in found.items() if not _NO_EFFECT.fullmatch(key)
    }


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, int | float) or key.rpartition(".")[2] in _WORDS:
        return value
    return value if _HASHED.fullmatch(str(value)) else f"#{short_hash(json.dumps(value))[:6]}"


def setup_of(record: RunRecord) -> Setup:
    return tuple(sorted((key, str(value)) for key, value in without_text(record).items()))


def told_apart(rows: Sequence[Row]) -> list[Row]:
    """A default name gains the settings that differ. A name that the user chose gets a warning."""
    keys = {name: _differing(own) for name, own in grouped(rows, lambda row: row.agent).items()}
    return [_renamed(row, keys[row.agent]) if keys[row.agent] else row for row in rows]


def _differing(rows: Sequence[Row]) -> list[str]:
    """A limit may differ from task to task, as their sizes do. The agent's settings may not."""
    pairs = {(row.task, row.setup) for row in rows if row.setup is not None}
    values: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for key in {key for _, setup in pairs for key, _ in setup}:
        for task, setup in pairs:
            values[key, "" if key.startswith(_OF_THE_AGENT) else task].add(dict(setup).get(key))
    return sorted({key for (key, _), found in values.items() if len(found) > 1})


def _renamed(row: Row, keys: Sequence[str]) -> Row:
    names = [key.removeprefix(_OF_THE_AGENT) for key in keys]
    if row.named:
        return row._replace(
            warnings=(*row.warnings, f"{row.agent}: {MIXED.format(', '.join(names))}")
        )
    own = dict(row.setup or ())
    given = [f"{name}={own[key]}" for key, name in zip(keys, names, strict=True) if key in own]
    return row._replace(agent=f"{row.agent} [{', '.join(given)}]") if given else row
