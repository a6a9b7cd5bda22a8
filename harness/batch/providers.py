"""Where a model's calls go, and the cap on how many go there at once."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from harness.base.errors import InfraError
from harness.base.hashing import short_hash
from harness.base.secrets import public_url
from harness.base.settings import ModelSettings
from harness.batch.claims import Claim, try_claim

_LONGEST_PAUSE_SECONDS = 1.0


@cache
def _route(model: ModelSettings) -> tuple[str, str]:
    """Its provider, and its host and port if they are known."""
    from harness.models.profile import find_profile

    profile = find_profile(model)
    return profile.provider, urlsplit(public_url(profile.address or "")).netloc.lower()


def names_of(model: ModelSettings) -> list[str]:
    """The keys of `max_calls` that apply to it: its provider, itself, and its host."""
    provider, host = _route(model)
    return list(
        filter(None, {provider, (model.model or "").lower(), host, host.rpartition(":")[0]})
    )


def destination(model: ModelSettings) -> str:
    provider, host = _route(model)
    return host or f"the API of {provider}"


class CallCaps:
    """Each cap is a row of slots, claimed in the batch folder, so it holds across nodes."""

    def __init__(self, folder: Path, caps: Mapping[str, int]) -> None:
        self._folder = folder
        self._caps = caps

    @contextmanager
    def __call__(self, model: ModelSettings) -> Iterator[None]:
        with ExitStack() as stack:
            # Always in one order, or two calls could each wait for the other's slot.
            for name in sorted(self._caps.keys() & names_of(model)) if self._caps else ():
                stack.enter_context(self._wait_for_slot(name))
            yield

    def _wait_for_slot(self, name: str) -> Claim:
        slots = [self._folder / f"calls-{short_hash(name)}-{n}" for n in range(self._caps[name])]
        pause = 0.02
        while True:
            try:
                for slot in random.sample(slots, len(slots)):
                    if claim := try_claim(slot):
                        return claim
            except OSError as error:
                reason = f"Cannot write in {self._folder}: {error.strerror}."
                raise InfraError(reason, "disk") from None
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
