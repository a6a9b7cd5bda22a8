"""One start of a batch: the plan as the workers get it, and what they report back."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.base.errors import InfraError
from harness.base.hashing import short_hash
from harness.base.secrets import Redactor, is_secret_name, public_url
from harness.base.stored import write_atomically
from harness.batch.claims import names_in
from harness.batch.faults import Faults
from harness.batch.folder import BatchFolder
from harness.batch.plan import Plan
from harness.batch.providers import CallCaps

SECRETS_VARIABLE = "MEDSTAGE_BATCH_SECRET"
"""Carries the grid's credentials to the workers, as the environment carries keys."""
_START_FILE = "start.json"
_WITHHELD = "$withheld"


class Notices:
    """One for each topic, so that a provider that often fails is not reported each time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[str] = set()

    def post(self, topic: str, text: str) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            if not (file := self._folder / short_hash(topic)).exists():
                write_atomically(file, Redactor().text(text))

    def take_new(self) -> list[str]:
        names = {name for name in names_in(self._folder) if not name.startswith(".")} - self._taken
        self._taken |= names
        return [(self._folder / name).read_text("utf-8") for name in sorted(names)]


@dataclass(frozen=True)
class Start:
    path: Path
    plan: Plan
    images: dict[str, str]
    """For each task, the digest of its image."""
    scheduled: bool = False
    """Whether this process is a Slurm job, which has been leased its GPUs already."""

    @property
    def folder(self) -> BatchFolder:
        return BatchFolder(self.path.parents[2])

    @property
    def faults(self) -> Faults:
        return Faults(self.path / "faults", self.plan.grid.max_attempts)

    @property
    def gate(self) -> CallCaps:
        return CallCaps(self.folder.claims, self.plan.grid.max_calls)

    @cached_property
    def notices(self) -> Notices:
        return Notices(self.path / "notices")


def new_start(folder: BatchFolder, plan: Plan, images: dict[str, str]) -> Start:
    """Workers read this copy, so that editing the grid does not touch a live batch."""
    path = folder.state / "starts" / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"
    (path / "faults").mkdir(parents=True)
    withheld: list[Any] = []
    data = plan.model_dump(mode="json", exclude_defaults=True)
    data["grid"] = _withhold(data["grid"], withheld)
    write_atomically(path / _START_FILE, json.dumps({"plan": data, "images": images}))
    os.environ[SECRETS_VARIABLE] = json.dumps(withheld)
    return Start(path, plan, images)


def join_start(path: Path, scheduled: bool = False) -> Start:
    withheld = json.loads(os.environ.get(SECRETS_VARIABLE) or "[]")

    def restore(table: dict[str, Any]) -> Any:
        if _WITHHELD not in table:
            return table
        if table[_WITHHELD] >= len(withheld):
            raise InfraError(
                f"{SECRETS_VARIABLE} did not reach this job. Let sbatch export the environment."
            )
        return withheld[table[_WITHHELD]]

    data = json.loads((path / _START_FILE).read_text("utf-8"), object_hook=restore)
    return Start(path, Plan.model_validate(data["plan"]), data["images"], scheduled)


def _withhold(value: Any, withheld: list[Any], key: str = "") -> Any:
    is_text = isinstance(value, str)
    if (
        key in ("env", "command")
        or (is_text and is_secret_name(key))
        or (is_text and ("://" in value or key == "api_base") and public_url(value) != value)
    ):
        withheld.append(value)
        return {_WITHHELD: len(withheld) - 1}
    if isinstance(value, dict):
        return {name: _withhold(item, withheld, name) for name, item in value.items()}
    return [_withhold(item, withheld) for item in value] if isinstance(value, list) else value
