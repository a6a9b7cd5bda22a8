"""SPO and AFlow, which search on the examples for a prompt or a workflow.

What a search finds is used only if it passes the gate, once, on examples that it never saw.
"""

from __future__ import annotations

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, model_validator

from harness.agents.designs import verdict
from harness.agents.methods.base import (
    Asking,
    Method,
    Part,
    Session,
    WithExamples,
    quoted,
    winning_reply,
)
from harness.agents.methods.items import Item
from harness.agents.methods.solo import THINK, reason
from harness.base.paired import fewest_pairs, keep_change
from harness.base.settings import MAIN_ROLE
from tracks.core.task import Frozen, Keyword
from tracks.kit.text import parse_json

OPTIMIZER = "optimizer"
_FEW_TO_GATE = 30
_LONGEST_INSTRUCTION = 4000


class Step(Frozen):
    operator: Annotated[Literal["generate", "review", "revise", "ensemble"], Keyword]
    instruction: str = Field("", max_length=_LONGEST_INSTRUCTION)
    samples: int = Field(1, ge=1, le=5)


class Workflow(Frozen):
    """Data, and never code: what a model writes must not run on this machine."""

    steps: tuple[Step, ...] = Field(min_length=1, max_length=6)

    @model_validator(mode="after")
    def _starts_with_drafts(self) -> Self:
        if self.steps[0].operator != "generate":
            raise ValueError("the first step must generate")
        return self

    @classmethod
    def of_prompt(cls, instruction: str) -> Workflow:
        return cls(steps=(Step(operator="generate", instruction=instruction),))

    def run(self, asking: Asking) -> str:
        item, review = asking.item, ""
        drafts: list[str] = []
        for step in self.steps:
            said = step.instruction
            shown = [quoted(f"Draft {number}", text) for number, text in enumerate(drafts, 1)]
            if step.operator == "generate":
                varied = step.samples > 1 or bool(drafts)
                drafts += [reason(asking, said or THINK, varied) for _ in range(step.samples)]
            elif step.operator == "review":
                review = quoted("Review", asking.ask(item, *shown, said or "Name any errors."))
            elif step.operator == "revise":
                said = said or "Write one better answer."
                drafts, review = [asking.ask(item, *shown, review, said, item.closing)], ""
            else:
                drafts = [winning_reply(item, drafts)]
        return winning_reply(item, drafts)

    def __str__(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


_START = Workflow.of_prompt(THINK)


class SearchOptions(WithExamples):
    rounds: int = Field(10, ge=1, le=100)
    gate_questions: int = Field(100, ge=5)
    """The most examples on which the gate tries both the start and what was found."""


class SpoOptions(SearchOptions):
    questions: int = Field(3, ge=1, le=20)


class AflowOptions(SearchOptions):
    questions: int = Field(50, ge=1, le=1000)


OptionsT = TypeVar("OptionsT", SpoOptions, AflowOptions)


class _Search(Method[OptionsT]):
    roles = (MAIN_ROLE, OPTIMIZER)

    @abstractmethod
    def _search(self, session: Session, items: Sequence[Item], rng: Random) -> Workflow: ...

    @property
    def fewest_examples(self) -> int:
        return 2 * fewest_pairs()

    def cautions(self, examples: int) -> Sequence[str]:
        if (held := self._sizes(examples)[1]) >= _FEW_TO_GATE:
            return ()
        return [f"The gate has {held} examples, so it will seldom pass what the search finds."]

    def prepare(self, session: Session) -> None:
        rng = Random(session.seed)
        # Two that have the same words must not lie on either side of the gate.
        distinct = list({example.identity: example for example in session.examples}.values())
        rng.shuffle(distinct)
        searched, held = self._sizes(len(distinct))
        found, apart = self._search(session, distinct[:searched], rng), distinct[searched:][:held]
        self._workflow = _START
        if found == _START:
            session.note(f"The search found nothing better than the start, which is used: {_START}")
            return
        before = _scores(session, _START, apart, "gate start")
        gate = keep_change(before, _scores(session, found, apart, "gate found"))
        self._workflow = found if gate.keep else _START
        session.note(
            f"The gate {'kept' if gate.keep else 'refused'} {found}\nIt gained "
            f"{100 * gate.gain:+.1f} points on {gate.pairs} examples kept apart "
            f"(p = {gate.p:.3f}). The scored questions get {'it' if gate.keep else _START}."
        )

    def answer(self, asking: Asking) -> str:
        return self._workflow.run(asking)

    def _sizes(self, examples: int) -> tuple[int, int]:
        """How many examples the search gets, and how many the gate."""
        searched = max(1, min(self.options.questions, examples // 2))
        return searched, min(self.options.gate_questions, examples - searched)


def _scores(session: Session, flow: Workflow, items: Sequence[Item], purpose: str) -> list[float]:
    return session.each(
        items, purpose, lambda asking: float(asking.item.is_right(flow.run(asking)))
    )


def _side_by_side(items: Sequence[Item], **replies: Sequence[str]) -> list[Part]:
    parts: list[Part] = []
    for place, item in enumerate(items):
        parts += [item, *(quoted(f"The {name} reply", own[place]) for name, own in replies.items())]
    return parts


class Spo(_Search[SpoOptions]):
    """Self-supervised: a model compares the replies to two prompts, and sees no reference."""

    options_type = SpoOptions
    _COMPARISONS = 4

    def _search(self, session: Session, items: Sequence[Item], rng: Random) -> Workflow:
        best, optimizer = _START, session.asking(items[0], OPTIMIZER)
        replies = session.each(items, "round 0", best.run)
        for number in range(1, self.options.rounds + 1):
            proposal = optimizer.ask(
                quoted("An instruction for medical questions", best.steps[0].instruction),
                *_side_by_side(items, resulting=replies),
                "Say what is weak in these replies. Then write a better instruction, which suits "
                "any medical question, between <instruction> and </instruction>.",
                sample=True,
                role=OPTIMIZER,
            )
            written = re.findall(r"(?is)<instruction>((?:(?!<instruction>).)+?)</inst", proposal)
            if not written or not 0 < len(written[-1].strip()) <= _LONGEST_INSTRUCTION:
                continue
            candidate = Workflow.of_prompt(written[-1].strip())
            new = session.each(items, f"round {number}", candidate.run)
            if self._preferred(optimizer, items, replies, new):
                best, replies = candidate, new
        return best

    def _preferred(
        self, judge: Asking, items: Sequence[Item], old: Sequence[str], new: Sequence[str]
    ) -> bool:
        """In both orders, since a model favours one place."""
        wins = 0
        for number in range(self._COMPARISONS):
            place, first, second = ("first", new, old) if number % 2 else ("second", old, new)
            said = judge.ask(
                *_side_by_side(items, first=first, second=second),
                "Which replies are more accurate and better reasoned, over all these questions? "
                'Finish with "VERDICT: first" or "VERDICT: second".',
                sample=True,
                role=OPTIMIZER,
            )
            wins += verdict(said) == place
        return 2 * wins > self._COMPARISONS


@dataclass
class _Node:
    workflow: Workflow
    scores: list[float]
    tried: list[str] = field(default_factory=list)
    """What its children changed, and how they did."""

    @property
    def score(self) -> float:
        return fmean(self.scores)


class Aflow(_Search[AflowOptions]):
    """A tree search, in which a model changes one of the best workflows so far."""

    options_type = AflowOptions
    _BEST, _PATIENCE = 3, 5
    _UNIFORM_SHARE, _SHARPNESS = 0.3, 20.0
    _FORMAT = (
        'Change it in one way, so that it gets more right. Reply with JSON such as {"steps": '
        '[{"operator": "generate", "instruction": "...", "samples": 3}, {"operator": "ensemble"}]}.'
        " It has at most 6 steps, and starts with generate. generate writes 1 to 5 drafts; review "
        "criticises them; revise rewrites them as one; ensemble takes their majority."
    )

    def _search(self, session: Session, items: Sequence[Item], rng: Random) -> Workflow:
        optimizer = session.asking(items[0], OPTIMIZER)
        nodes, improved = [_Node(_START, _scores(session, _START, items, "round 0"))], 0
        for number in range(1, self.options.rounds + 1):
            parent = self._select(nodes, rng)
            wrong = [item for item, score in zip(items, parent.scores, strict=True) if not score]
            proposal = optimizer.ask(
                quoted("A workflow that answers medical questions", str(parent.workflow)),
                f"It got {parent.score:.0%} right." + " It got these wrong:" * bool(wrong),
                *rng.sample(wrong, min(3, len(wrong))),
                *parent.tried,
                self._FORMAT,
                sample=True,
                role=OPTIMIZER,
            )
            flow = _workflow_in(proposal)
            if flow and all(flow != node.workflow for node in nodes):
                child = _Node(flow, _scores(session, flow, items, f"round {number}"))
                parent.tried.append(f"Already tried, with {child.score:.0%} right: {flow}")
                improved = number if all(child.score > n.score for n in nodes) else improved
                nodes.append(child)
            if number - improved >= self._PATIENCE:
                break
        return max(nodes, key=lambda node: node.score).workflow

    def _select(self, nodes: Sequence[_Node], rng: Random) -> _Node:
        """Among the best and the start: mostly by score, and in part at random."""
        field_ = [nodes[0], *sorted(nodes[1:], key=lambda node: -node.score)[: self._BEST]]
        weights = [math.exp(self._SHARPNESS * node.score) for node in field_]
        uniform = rng.random() < self._UNIFORM_SHARE
        return rng.choices(field_, None if uniform else weights)[0]


def _workflow_in(reply: str) -> Workflow | None:
    starts = [found.start() for found in re.finditer(r'\{\s*"steps"', reply)]
    try:
        return Workflow.model_validate(parse_json(reply[starts[-1] : reply.rindex("}") + 1]))
    except (IndexError, ValueError):
        return None
