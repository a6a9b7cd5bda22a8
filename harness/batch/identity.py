"""What can change a result. Addresses, keys, patience and paths cannot."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from harness.agents.registry import agent_file, program_versions
from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.base.secrets import is_secret_name
from harness.base.settings import AgentSettings, ModelSettings, RunSettings
from harness.batch.grid import class_part
from harness.machine.skills import read_skills

Identity = dict[str, str]
"""A hash of each setting, so that a change can be named and no value is stored."""

_HOW_TO_REACH = {"api_base", "api_key_env", "request_timeout", "max_wait"}
_HOW_TO_REACH |= {"concurrency", "calls_per_minute"}
# The backend and the image are fixed for the whole batch.
_WHERE = {"task", "sandbox", "image", "scratch", "prune", "trust_code"}


def digest(value: object) -> str:
    return short_hash(json.dumps(value, sort_keys=True, default=str))


def agent_identity(agent: AgentSettings) -> Identity:
    values = _model(agent) | {"agent": agent.design.strip().lower(), "name": agent.name}
    if file := agent_file(agent.design):
        values |= {"agent": class_part(agent), "the agent's file": _content(file)}
    values["the program's version"] = program_versions(agent.design)
    if agent.skills is not None:
        values["skills"] = read_skills(agent.skills).hash
    values["roles"] = {role: own for role, m in agent.roles.items() if (own := _model(m))}
    values["mounts"] = [_mount(mount) for mount in agent.mounts]
    for key in ("env", "options"):
        values[key] = {k: v for k, v in getattr(agent, key).items() if not _is_private(k, v)}
    return {key: digest(value) for key, value in values.items() if value not in ({}, [])}


def shared_identity(settings: RunSettings, gpus: int | None) -> Identity:
    values = settings.model_dump(mode="json", exclude_defaults=True, exclude=_WHERE)
    values["gpus"] = gpus
    values["judge"] = settings.judge and _model(settings.judge)
    values["model_cache"] = settings.model_cache and "mounted"
    values["allow_hosts"] = sorted(map(str.lower, settings.allow_hosts)) or None
    return {key: digest(value) for key, value in values.items() if value is not None}


def changed(before: Identity, now: Identity) -> list[str]:
    return sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))


def _model(model: ModelSettings) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True, exclude=_HOW_TO_REACH)


def _is_private(name: str, value: object) -> bool:
    is_address = isinstance(value, str) and value.startswith(("http://", "https://"))
    return is_secret_name(name) or (is_address and " " not in str(value))


def _mount(mount: str) -> tuple[str, str]:
    source, _, target = mount.partition(":")
    path = Path(source)
    return target or path.name, _content(path) if path.is_file() else ""


def _content(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. A path in a grid starts at the grid's folder."
        ) from None
