"""The plain design, `react`, and what the other designs share with it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from pydantic import ValidationError

from harness.agents.base import Agent
from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from harness.episode.driving import Run
from harness.episode.tools import SUBMIT
from tracks.core.errors import explain
from tracks.core.task import Frozen

if TYPE_CHECKING:
    from harness.models.reply import Reply

OptionsT = TypeVar("OptionsT", bound=Frozen)
_WORKER = (
    "You carry out a medical-imaging task on your own, by running code in a sandbox. Before each "
    "action, say briefly what you have learnt and what you will do. Read each result before you "
    "go on."
)
_VERDICT = re.compile(r"verdict\W{0,8}([a-z]+)", re.IGNORECASE)


class Design(Agent, Generic[OptionsT]):
    _needs_model = True
    options_type: ClassVar[type[Frozen]] = Frozen

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        try:
            self.options: OptionsT = self.options_type.model_validate(settings.options)  # type: ignore[assignment]
        except ValidationError as error:
            raise UserError(f"Options of {settings.design}: {explain(error)}.") from None

    def worker_prompt(self, duty: str = "") -> str:
        """For a role that does the work. Its `duty` holds the design together, and so stays."""
        chosen = self.settings.system_prompt
        return f"{_WORKER if chosen is None else chosen} {duty}".strip()


def submits(reply: Reply) -> bool:
    return any(call.tool == SUBMIT for call in reply.calls)


def verdict(text: str) -> str | None:
    """The word after the last `VERDICT:`, in lower case."""
    found = _VERDICT.findall(text)
    return str(found[-1]).lower() if found else None


class React(Design[Frozen]):
    def solve(self, run: Run) -> None:
        run.chat(system=self.worker_prompt()).work()
