"""The methods in which one voice answers. docs/methods.md says how each differs from its paper."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import islice
from random import Random

from pydantic import Field

from harness.agents.designs import verdict
from harness.agents.methods.base import (
    Asking,
    Method,
    Part,
    Session,
    WithExamples,
    majority,
    quoted,
    winning_reply,
)
from harness.agents.methods.items import Item, Neighbours
from tracks.core.task import Frozen

THINK = "Work through this medical question step by step."
_SOLVED = "Here are some solved medical questions. The last one is for you."
_TRIED_PER_SHOT = 3


def reason(asking: Asking, instruction: str = THINK, sample: bool = False) -> str:
    return asking.ask(instruction, asking.item, asking.item.closing, sample=sample)


def _bare(item: Item) -> str:
    return f"Reply with {item.form}, and nothing else."


class ZeroShot(Method[Frozen]):
    def answer(self, asking: Asking) -> str:
        return asking.ask("Answer this medical question.", asking.item, _bare(asking.item))


class Cot(Method[Frozen]):
    def answer(self, asking: Asking) -> str:
        return reason(asking)


class Shots(WithExamples):
    shots: int = Field(5, ge=1, le=100)


class FewShot(Method[Shots]):
    options_type = Shots

    @property
    def fewest_examples(self) -> int:
        return self.options.shots

    def prepare(self, session: Session) -> None:
        self._shown: list[Part] = []
        for example in Random(session.seed).sample(session.examples, self.options.shots):
            assert example.reference is not None
            self._shown += [example, f"Answer: {example.reference.answer}"]

    def answer(self, asking: Asking) -> str:
        return asking.ask(_SOLVED, *self._shown, asking.item, _bare(asking.item))


class Samples(Frozen):
    samples: int = Field(5, ge=1, le=100)


class SelfConsistency(Method[Samples]):
    options_type = Samples

    def cautions(self, examples: int) -> Sequence[str]:
        alike = self.settings.temperature == 0
        return ["At temperature 0, self-consistency votes among equal samples."] * alike

    def answer(self, asking: Asking) -> str:
        replies = [reason(asking, sample=True) for _ in range(self.options.samples)]
        return winning_reply(asking.item, replies)


class Rounds(Frozen):
    rounds: int = Field(3, ge=1, le=20)


class SelfRefine(Method[Rounds]):
    options_type = Rounds

    def answer(self, asking: Asking) -> str:
        item, draft = asking.item, reason(asking)
        history: list[str] = []
        for number in range(1, self.options.rounds + 1):
            history.append(quoted(f"Draft {number}", draft))
            feedback = asking.ask(
                "Review a draft answer to this medical question.",
                *(item, history[-1]),
                "Name each error of fact or of reasoning, and how to mend it. "
                'Finish with "VERDICT: keep" if there is none, or else "VERDICT: revise".',
            )
            if verdict(feedback) == "keep":
                break
            history.append(quoted(f"Feedback on draft {number}", feedback))
            draft = asking.ask(item, *history, "Write a better answer.", item.closing)
        return draft


class Ensemble(Shots):
    samples: int = Field(5, ge=1, le=100)


class Medprompt(Method[Ensemble]):
    """The nearest examples, with the model's own reasoning; and a vote over shuffled options."""

    options_type = Ensemble

    @property
    def fewest_examples(self) -> int:
        return self.options.shots

    def prepare(self, session: Session) -> None:
        self._session, self._neighbours = session, Neighbours(session.examples)
        self._locks = {example.id: threading.Lock() for example in session.examples}
        self._reasoning: dict[str, str] = {}

    def answer(self, asking: Asking) -> str:
        item, shots = asking.item, self.options.shots
        nearest = self._neighbours.of(item)[: shots * _TRIED_PER_SHOT]
        solved = list(islice(filter(self._solved, nearest), shots))
        shown = [part for one in reversed(solved) for part in (one, self._reasoning[one.id])]
        rng, replies = Random(f"{self._session.seed} {item.id}"), []
        for _ in range(self.options.samples):
            shuffled, back = item.shuffled(rng)
            opening = (_SOLVED, *shown) if shown else ()
            reply = asking.ask(*opening, shuffled, THINK, item.closing, sample=True)
            replies.append(back.get(shuffled.read(reply) or "", "") if back else reply)
        return majority(replies) or "" if item.question.options else winning_reply(item, replies)

    def _solved(self, example: Item) -> bool:
        """Whether the model's reasoning leads to the example's answer. Each is asked once."""
        with self._locks[example.id]:
            if example.id not in self._reasoning:
                reply = reason(self._session.asking(example, "example"))
                self._reasoning[example.id] = reply if example.is_right(reply) else ""
            return bool(self._reasoning[example.id])
