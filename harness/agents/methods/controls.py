"""The scripted controls of a track without a sandbox. They call no model."""

from __future__ import annotations

import re

from harness.agents.methods.base import Asking, Method
from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from tracks.core.task import Frozen


class Noop(Method[Frozen]):
    scripted = True
    roles = ()

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if settings.model or settings.roles:
            raise UserError(f"{settings.design} is scripted and calls no model. Leave out --model.")

    def answer(self, asking: Asking) -> str:
        return ""


class Careless(Noop):
    """Always the first option, or yes."""

    def answer(self, asking: Asking) -> str:
        return next(iter(asking.item.question.options), "yes")


class Baseline(Noop):
    """The option of whose words the question holds the largest share, or yes."""

    def answer(self, asking: Asking) -> str:
        question = asking.item.question
        asked = set(re.findall(r"\w+", question.text.lower()))

        def share(letter: str) -> float:
            own = re.findall(r"\w+", question.options[letter].lower())
            return sum(word in asked for word in own) / max(len(own), 1)

        return max(question.options, key=share, default="yes")
