"""The base of everything that a run folder stores, and how it is written and read."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from harness.base.errors import UserError
from tracks.core.errors import explain

RUN_FORMAT = 1


class Stored(BaseModel):
    """Unknown keys are passed over, so that adding one needs no new format."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Versioned(Stored):
    format: int = RUN_FORMAT

    @field_validator("format")
    @classmethod
    def _readable(cls, value: int) -> int:
        if value > RUN_FORMAT:
            raise ValueError(f"format {value} is newer than this medstage; upgrade it")
        return value


ModelT = TypeVar("ModelT", bound=BaseModel)


def write_atomically(path: Path, text: str) -> None:
    """After a crash or a full disk, `path` is either whole or as it was."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:  # a failed write names no file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def save(path: Path, model: BaseModel) -> None:
    write_atomically(path, model.model_dump_json(indent=1) + "\n")


def load(path: Path, kind: type[ModelT]) -> ModelT:
    try:
        return kind.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Is it a run folder?") from None
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {explain(error)}.") from None
