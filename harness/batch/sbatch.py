"""The `[slurm]` table of a grid, and the sbatch options that follow from it."""

from __future__ import annotations

import re
from typing import Any

from pydantic import model_validator

from harness.base.secrets import is_secret_name, public_url
from harness.base.settings import RunSettings
from tracks.core.task import Frozen

Option = bool | int | str
_OURS = {
    *("array", "job-name", "output", "error", "open-mode", "signal", "wait", "wrap"),
    *("nodes", "ntasks", "ntasks-per-node", "test-only", "clusters"),
}
# In TOML, a key below a heading belongs to that table: an easy slip.
_GRID_KEYS = {"budget", "repeats", "tiers", "probes", "max_attempts", *RunSettings.model_fields}
_GRID_KEYS -= {"network"}  # sbatch has one too
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_GPUS = {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}
_ASSIGNMENT = re.compile(r"""(\w+)=["']?[^\s"'$`]""")
_URL = re.compile(r"\w+://[^\s?$]+")


class SlurmSettings(Frozen):
    options: dict[str, Option] = {}
    setup: tuple[str, ...] = ()
    """Shell lines that each job runs first."""

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, table: Any) -> Any:
        """In a grid, the options stand beside `setup`."""
        if not isinstance(table, dict) or isinstance(table.get("options"), dict):
            return table
        options = {k.strip().lower().lstrip("-").replace("_", "-"): v for k, v in table.items()}
        if len(options) < len(table):
            raise ValueError("an option is given twice, in two spellings")
        setup = options.pop("setup", ())
        return {"options": options, "setup": [setup] if isinstance(setup, str) else setup}

    @model_validator(mode="after")
    def _usable(self) -> SlurmSettings:
        for name, value in self.options.items():
            if name.replace("-", "_") in _GRID_KEYS:
                raise ValueError(f"move `{name.replace('-', '_')}` above the first [table]")
            if name in _OURS:
                raise ValueError(f"medstage sets `{name}` itself, so leave it out")
            if not re.fullmatch("[a-z][a-z-]+", name) or not str(value).isprintable():
                raise ValueError(f"{name!r} must be a long sbatch option, with a one-line value")
        if any(map(_holds_credentials, (*self.setup, *map(str, self.options.values())))):
            raise ValueError(
                "a line holds a key or a password, which would be stored with the runs; "
                "export it before the batch, or `source` a file in `setup`"
            )
        return self

    def for_job(self, minutes: int, gpus: int, memory_mib: int, cpus: int) -> dict[str, Option]:
        """What a job needs, wherever the user has not chosen otherwise. 0 asks for nothing."""
        derived: dict[str, Option] = {"time": minutes, "requeue": "no-requeue" not in self.options}
        if gpus and not _GPUS & self.options.keys() and "gpu" not in str(self.options.get("gres")):
            derived["gpus-per-node"] = gpus
        if memory_mib and not _MEMORY & self.options.keys():
            derived["mem"] = f"{memory_mib}M"
        if cpus and "cpus-per-gpu" not in self.options:
            derived["cpus-per-task"] = cpus
        return {k: v for k, v in (derived | self.options).items() if v is not False}


def _holds_credentials(line: str) -> bool:
    return any(map(is_secret_name, _ASSIGNMENT.findall(line))) or any(
        public_url(url) != url for url in _URL.findall(line)
    )
