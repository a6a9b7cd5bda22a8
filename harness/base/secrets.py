"""Keep the host's keys out of everything that is stored or shown."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# Shorter values, such as the placeholder "EMPTY" that local servers take, occur in ordinary text.
_MIN_LENGTH = 8
_WORD = re.compile("[a-z]{1,15}")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]{1,500}@")
_URL_QUERY = re.compile(r"\?.*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _holds_secret(name: str) -> bool:
    """Not `SORT_KEY=workspace`: hiding a plain word would spoil the paths that scores rest on."""
    vague = name.upper().endswith("_KEY") and not name.upper().endswith("API_KEY")
    return is_secret_name(name) and not (vague and _WORD.fullmatch(os.environ[name]))


def public_url(url: str) -> str:
    """The address without its user, password and query, any of which may be a key."""
    return _URL_QUERY.sub("", _URL_CREDENTIALS.sub("", url))


def encodable(text: str) -> str:
    """A lone surrogate, from a file name or a model's JSON, cannot be written as UTF-8."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Redactor:
    """Hides the values of the host's secret variables, and of those named in `also`."""

    def __init__(self, also: Iterable[str] = ()) -> None:
        names = {name for name in os.environ if _holds_secret(name)} | set(also)
        values = {os.environ.get(name, "").strip() for name in names}
        self._secrets = sorted((v for v in values if len(v) >= _MIN_LENGTH), key=len, reverse=True)
        self._escaped = [json.dumps(value, ensure_ascii=False)[1:-1] for value in self._secrets]

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return encodable(text)

    def json(self, model: BaseModel) -> str:
        """The model on one line. Most hold nothing to hide, and are not walked through."""
        with contextlib.suppress(ValueError):  # pydantic refuses a lone surrogate
            line = model.model_dump_json()
            if not any(secret in line for secret in self._escaped):
                return line
        return json.dumps(self.data(model.model_dump()), ensure_ascii=False)

    def data(self, value: Any) -> Any:
        """The same for every string in nested dicts and lists."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value
