"""The methods in which a model plays several experts. docs/methods.md counts their calls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from harness.agents.methods.base import Asking, Method, Part, quoted
from harness.agents.methods.solo import reason
from tracks.core.task import Frozen
from tracks.kit.answers.reading import polarity
from tracks.kit.answers.statements import unwrapped

_PERSONAS = (
    "a physician who looks for the explanation that others overlook",
    "a professor of medicine who tests every claim",
    "a clinical researcher who goes by the evidence",
)
_USUAL_FIELDS = ("internal medicine", "surgery", "pathology", "pharmacology", "radiology")
_FIELD = re.compile(r"\W*(?:\d+[.)]\W*)?([^\W\d][\w &/'-]{2,59}?)[\s*.]*(?:$|[:(,]| [-–] )")
_TEAMS = ("first assessment", "differential diagnosis", "final review")


def _recruit(asking: Asking, count: int, purpose: str) -> list[str]:
    """Different fields. Usual ones fill the places that the reply leaves open."""
    reply = asking.ask(
        asking.item,
        f"Do not answer it. Name {count} medical specialties {purpose}. "
        "Write one on each line, and nothing else.",
    )
    lines = (line.strip() for line in re.split(r"[\n|;]", unwrapped(reply)))
    listed = (line for line in lines if not re.search(r"(?i):$|^answer\b", line))
    named = [found[1].lower() for found in map(_FIELD.match, listed) if found]
    spare = (f"general medicine ({number})" for number in range(1, count + 1))
    return list(dict.fromkeys([*named, *_USUAL_FIELDS, *spare]))[:count]


def _as(field: str) -> str:
    return f"You are a specialist in {field}."


def _views(views: Mapping[str, str], label: str = "The view from") -> list[str]:
    return [quoted(f"{label} {speaker}", view) for speaker, view in views.items()]


def _decide(asking: Asking, *evidence: str) -> str:
    instruction = "Weigh what is said above, and make the final decision."
    return asking.ask(asking.item, *evidence, instruction, asking.item.closing)


def _reconsider(asking: Asking, who: str, views: Mapping[str, str], *more: str) -> str:
    instruction = "Say where the others are right or wrong, and give your view again."
    return asking.ask(who, asking.item, *_views(views), *more, instruction, asking.item.closing)


class Debate(Frozen):
    rounds: int = Field(2, ge=1, le=20)


class MultiPersona(Method[Debate]):
    options_type = Debate

    def answer(self, asking: Asking) -> str:
        views = {p: reason(asking, f"You are {p}. Reason step by step.") for p in _PERSONAS}
        for _ in range(self.options.rounds - 1):
            views = {p: _reconsider(asking, f"You are {p}.", views) for p in _PERSONAS}
        return _decide(asking, *_views(views))


class Consultation(Frozen):
    question_experts: int = Field(5, ge=1, le=20)
    option_experts: int = Field(2, ge=1, le=20)
    rounds: int = Field(3, ge=1, le=20)


class MedAgents(Method[Consultation]):
    """Experts analyse the question, then the answers. A report is revised until all accept it."""

    options_type = Consultation

    def answer(self, asking: Asking) -> str:
        item, options = asking.item, self.options
        first = _recruit(asking, options.question_experts, "that know most about this case")
        second = _recruit(asking, options.option_experts, "that can best judge possible answers")
        task = "Interpret the case from your field, and name the points that matter most."
        cases = _views({field: asking.ask(_as(field), item, task) for field in first})
        task = "Go through the possible answers, and say of each whether it can be right."
        answers = _views({field: asking.ask(_as(field), item, *cases, task) for field in second})
        task = "Write one report: first the key knowledge in these views, then what follows."
        report = asking.ask(item, *cases, *answers, task)
        for _ in range(options.rounds):
            if not (objections := _objections(asking, [*first, *second], report)):
                break
            task = "Rewrite the report so that it meets these objections."
            report = asking.ask(item, quoted("Report", report), *objections, task)
        return _decide(asking, quoted("The experts' report", report))


def _objections(asking: Asking, fields: Sequence[str], report: str) -> list[str]:
    found = []
    for field in fields:
        shown = (_as(field), asking.item, quoted("Report", report))
        if polarity(asking.ask(*shown, "Do you accept this report? Reply yes or no.")) == "no":
            advice = asking.ask(*shown, "You do not accept this report. Say what must change.")
            found.append(quoted(f"The objection from {field}", advice))
    return found


class Adaptive(Frozen):
    complexity: Literal["adaptive", "low", "moderate", "high"] = "adaptive"
    experts: int = Field(3, ge=2, le=20)
    """In the panel, and in each of the three teams."""
    rounds: int = Field(3, ge=1, le=20)


class MdAgents(Method[Adaptive]):
    """By a question's complexity: one physician, a panel that debates, or a chain of teams."""

    options_type = Adaptive

    def answer(self, asking: Asking) -> str:
        level = self.options.complexity
        match _complexity(asking) if level == "adaptive" else level:
            case "low":
                return reason(asking, "You are a primary care physician. Reason step by step.")
            case "high":
                return self._teams(asking)
        return self._panel(asking)

    def _panel(self, asking: Asking) -> str:
        item = asking.item
        fields = _recruit(asking, self.options.experts, "whose experts should discuss it")
        views = {field: reason(asking, f"{_as(field)} Reason step by step.") for field in fields}
        for _ in range(self.options.rounds):
            if len(readings := set(map(item.read, views.values()))) == 1 and None not in readings:
                break
            task = "You moderate this panel. Say where it disagrees, and what would settle that."
            feedback = quoted("The moderator", asking.ask(item, *_views(views), task))
            views = {field: _reconsider(asking, _as(field), views, feedback) for field in fields}
        return _decide(asking, *_views(views))

    def _teams(self, asking: Asking) -> str:
        size = self.options.experts
        purpose = f"for the teams of {', '.join(_TEAMS)}: {size} for each, in this order"
        fields = _recruit(asking, size * len(_TEAMS), purpose)
        reports: dict[str, str] = {}
        for number, team in enumerate(_TEAMS):
            lead, *members = fields[number * size : (number + 1) * size]
            known: list[Part] = [asking.item, *_views(reports, "The report of the team for")]
            task = f"You are in the team for {team}. Give your findings."
            views = {field: asking.ask(_as(field), *known, task) for field in members}
            task = f"You lead the team for {team}. Write its report."
            reports[team] = asking.ask(_as(lead), *known, *_views(views), task)
        return _decide(asking, *_views(reports, "The report of the team for"))


def _complexity(asking: Asking) -> str:
    reply = asking.ask(
        asking.item,
        "Do not answer it. Rate its complexity: low, if one physician can answer it; moderate, if "
        "several specialists should discuss it; high, if it needs several teams. Reply with that "
        "one word.",
    )
    found = re.findall(r"\b(low|moderate|high)\b", unwrapped(reply).lower())
    return str(found[0]) if found else "moderate"
