"""A planner, an engineer and a verifier take turns in one sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from harness.agents.designs import Design, submits, verdict
from harness.episode.driving import Run
from harness.episode.tools import EXECUTE, VIEW
from tracks.core.task import Frozen

if TYPE_CHECKING:
    from harness.episode.chat import Chat
    from harness.models.reply import Reply

_PLANNER = (
    "You are the planner of a team that works on a medical-imaging task in a sandbox. Do the Plan "
    "stage only: read the model cards, choose a method, and write the plan's files. Then, without "
    "using a tool, tell the engineer what you found and what to do."
)
_ENGINEER = (
    "You are a team's engineer. A planner has gone before you, and a verifier will check "
    "your outputs when you submit."
)
_VERIFIER = (
    "You are the verifier of a team that works on a medical-imaging task in a sandbox. Read the "
    "engineer's outputs back, and check that each case has a valid and plausible one. Change no "
    "file. Then, without using a tool, say what you found, and end with the line "
    "`VERDICT: approve` or `VERDICT: revise`."
)


class Options(Frozen):
    planner_turns: int = Field(15, gt=0)
    verifier_turns: int = Field(10, gt=0)
    max_objections: int = Field(2, gt=0)


class Team(Design[Options]):
    roles = ("planner", "engineer", "verifier")
    options_type = Options

    def solve(self, run: Run) -> None:
        self._objections_left = self.options.max_objections
        self._verifier = run.chat("verifier", system=_VERIFIER, tools=(EXECUTE, VIEW))
        engineer = run.chat("engineer", system=self.worker_prompt(_ENGINEER))
        if run.start_at == "plan":
            planner = run.chat("planner", system=_PLANNER, tools=(EXECUTE, VIEW))
            engineer.tell(f"From the planner:\n\n{planner.report(self.options.planner_turns)}")
        engineer.work(self._step)

    def _step(self, engineer: Chat, reply: Reply) -> None:
        if not submits(reply) or not self._objections_left:
            engineer.act()
        elif len(reply.calls) > 1:
            engineer.decline(
                "Nothing was run. Submit in a reply of its own, after the other calls."
            )
        elif objection := self._verify(reply.text):
            self._objections_left -= 1
            engineer.decline(f"Not submitted, because the verifier objects:\n{objection}")
        else:
            engineer.act()

    def _verify(self, claim: str) -> str | None:
        self._verifier.tell(f"The engineer wants to submit. Check the outputs.\n\n{claim}".strip())
        answer = self._verifier.report(self.options.verifier_turns)
        return answer if verdict(answer) == "revise" else None
