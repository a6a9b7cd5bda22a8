"""A rule labeller of the 14 CheXpert findings, for English chest radiograph reports.

A sentence becomes a row of mentions and cues. The row is cut into statements, and within a
statement each cue acts on the mentions before or after it. Every look-ahead is bounded, so the
time is linear in the text.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tracks.report import phrases
from tracks.report.files import sentences, statements
from tracks.report.phrases import Cue

Label = Literal["present", "absent", "uncertain"]
_STRENGTH = {"absent": 0, "uncertain": 1, "present": 2}
_SIZES: dict[Cue | None, Label] = {
    Cue.LARGE: "present",
    Cue.BORDERLINE: "uncertain",
    Cue.NORMAL: "absent",
}
_JOINTS = (Cue.COMMA, Cue.AND)
_OPENING = (Cue.AFFIRMING, Cue.RESOLVED, Cue.NOT)
_DESCRIBING = (Cue.AFFIRMING, Cue.QUALIFYING)
_CLOSING = (Cue.VERB, Cue.GONE, Cue.MAYBE_BEFORE, Cue.RESOLVED)
_SHORTHAND = {"w/o": "without", "r/o": "rule out", "c/w": "consistent with", "s/p": "after"}
_REACH = 24
"""How many items a rule looks ahead or back."""


@dataclass(frozen=True)
class _Item:
    """A cue, a mention of a finding, or an organ whose size would be one."""

    cue: Cue | None = None
    finding: str | None = None
    organ: str | None = None
    label: Label = "present"
    """What the mention says before any cue acts on it."""


@cache
def _scanner() -> tuple[re.Pattern[str], list[_Item]]:
    entries = [
        *((_Item(cue), pattern) for cue, pattern in phrases.CUES),
        *((_Item(finding=name), pattern) for name, pattern in phrases.MENTIONS.items()),
        *((_Item(organ=name), pattern) for name, pattern in phrases.ORGANS.items()),
        *((_Item(cue), pattern) for cue, pattern in phrases.LAST_CUES),
    ]
    groups = "|".join(f"({pattern})" for _, pattern in entries)
    return re.compile(rf"(?<!\S)(?:{groups})(?!\S)"), [item for item, _ in entries]


def _spelt(sentence: str) -> str:
    """In the form that the phrases are written for. A colon stands for any field separator."""
    text = re.sub(r"n['\u2019]t\b", " not", sentence.lower().replace("can't", "cannot"))
    text = re.sub(r"\b[wr]/o\b|\b[cs]/[wp]\b", lambda m: _SHORTHAND.get(m[0], m[0]), text)
    text = re.sub(r"\s[-–]+\s(?!\d)|[—|=]|\((?=(?:no|yes)\))", " : ", text)
    return " ".join(re.findall(r"[^\W_]+|[,:?]", text.replace("/", " or ")))


def _scan(text: str) -> list[_Item]:
    pattern, items = _scanner()
    found = (items[(match.lastindex or 1) - 1] for match in pattern.finditer(text))
    return [item for item in found if item.cue is not Cue.IGNORED]


def _without_field_name(sentence: str) -> str:
    """In `Pneumothorax: no pneumothorax`, the first mention only names the subject."""
    name, _, value = sentence.lstrip(": ").partition(" : ")
    named = [item for item in _scan(name) if item.cue not in (*_JOINTS, Cue.OR)] if value else []
    if not named or not all(item.finding for item in named):
        return sentence
    answered = {item.finding for item in _with_sizes(_scan(value))}
    return value if all(item.finding in answered for item in named) else sentence


def _size_word(items: Sequence[_Item], organ: int) -> int | None:
    """Where the size of the organ at this index is stated: just before it, or else after it."""
    for index in range(organ - 1, max(organ - 3, -1), -1):
        if items[index].cue in _SIZES:
            return index
        if items[index].cue not in _DESCRIBING:
            break
    elsewhere = said = False
    for index, item in enumerate(items[organ + 1 : organ + _REACH], organ + 1):
        if item.finding or (said and (item.organ or item.cue is Cue.ANATOMY)):
            break
        said |= item.cue in (Cue.VERB, Cue.COMMA, Cue.STOP)
        elsewhere |= item.cue is Cue.ANATOMY
        if item.cue in _SIZES:
            following = items[index + 1 : index + 3]
            noun = next((i for i in following if i.cue not in _DESCRIBING), _Item())
            theirs = noun.cue is Cue.ANATOMY or noun.organ or (elsewhere and not said)
            return None if theirs and item.cue is not Cue.NORMAL else index
    return None


def _with_sizes(items: Sequence[_Item]) -> list[_Item]:
    """Turn the word for an organ's size into a mention, so that `not enlarged` is negated."""
    mentions: dict[int, list[_Item]] = {}
    for index, item in enumerate(items):
        if item.organ and (at := _size_word(items, index)) is not None:
            mention = _Item(finding=item.organ, label=_SIZES[items[at].cue])
            mentions.setdefault(at, []).append(mention)
    return [new for index, item in enumerate(items) for new in mentions.get(index, [item])]


def _starts_anew(before: Sequence[_Item], joint: Cue, after: Sequence[_Item]) -> bool:
    """Whether a comma or an `and` begins a new statement, and does not continue a list."""
    cues, ahead = [item.cue for item in before], [item.cue for item in after]
    first = next((index for index, item in enumerate(before) if item.finding), None)
    if first is None:
        new = ahead[:1] == [Cue.AFFIRMING] or (Cue.DISEASE in cues and Cue.VERB in ahead[:3])
        return Cue.NOT in cues and new and Cue.OR not in ahead
    if any(cue in _CLOSING for cue in cues[first:]) or before[-1].label == "absent":
        return True
    ends = (*_CLOSING, Cue.STOP, Cue.NOT, Cue.MAYBE, Cue.LIKELY)
    end = next((index for index, cue in enumerate(ahead) if cue in ends), len(ahead))
    if Cue.OR in ahead[:end] and Cue.NOT in cues:
        return False
    if ahead[:3] == [None, Cue.VERB, Cue.AFFIRMING] and Cue.NOT in cues:  # `and edema is mild`
        return True
    in_list = Cue.COMMA in cues[first:] or any(c in (*_JOINTS, Cue.OR) for c in ahead[:end])
    opening = ahead[0] if ahead else None
    if opening in _OPENING or (opening is Cue.QUALIFYING and not in_list):
        return Cue.NOT in cues or joint is Cue.COMMA or not _shares_its_verb(ahead[:end], cues)
    return joint is Cue.COMMA and not in_list and end < len(ahead)


def _shares_its_verb(ahead: Sequence[Cue | None], cues: Sequence[Cue | None]) -> bool:
    """`The left effusion and right pneumothorax have resolved` is one statement."""
    return ahead[:2] == [Cue.AFFIRMING, None] and Cue.VERB not in cues


def _split(items: Sequence[_Item]) -> Iterator[list[_Item]]:
    current: list[_Item] = []
    for index, item in enumerate(items):
        if item.cue is Cue.STOP or (
            item.cue in _JOINTS
            and _starts_anew(current[-_REACH:], item.cue, items[index + 1 : index + _REACH])
        ):
            yield current
            current = []
        else:
            current.append(item)
    yield current


def _direction(items: Sequence[_Item], index: int) -> Cue | None:
    """Settle a cue that may act either way, by whether a mention follows it."""
    cue = items[index].cue
    if cue is Cue.OR:  # `atelectasis or pneumonia`
        beside = {item.finding for item in items[max(index - 1, 0) : index + 2]}
        return Cue.VERSUS if len(beside - {None, phrases.DEVICES}) == 2 else cue
    if cue not in (Cue.RESOLVED, Cue.LIKELY):
        return cue
    follows = any(item.finding for item in items[index + 1 : index + _REACH])
    if cue is Cue.RESOLVED:
        predicate = index > 0 and items[index - 1].cue is Cue.VERB
        return Cue.NOT if follows and not predicate else Cue.GONE
    if follows:
        return Cue.MAYBE
    return Cue.MAYBE_BEFORE if index == len(items) - 1 else None


def _label_statement(items: Sequence[_Item]) -> list[tuple[str, Label]]:
    done: list[tuple[str, Label]] = []
    pending: list[tuple[str, Label]] = []
    state: Label = "present"
    for index, item in enumerate(items):
        cue = _direction(items, index)
        if item.finding:
            pending.append((item.finding, min(state, item.label, key=_STRENGTH.__getitem__)))
        elif cue is Cue.NOT:
            done, pending, state = done + pending, [], "absent"
        elif cue in (Cue.GONE, Cue.MAYBE_BEFORE):
            ceiling: Label = "absent" if cue is Cue.GONE else "uncertain"
            done += [(f, min(label, ceiling, key=_STRENGTH.__getitem__)) for f, label in pending]
            pending = []
        elif cue in (Cue.MAYBE, Cue.VERSUS) and state != "absent":  # `nothing to suggest` negates
            if cue is Cue.VERSUS and pending:
                pending[-1] = (pending[-1][0], "uncertain")
            state = "uncertain"
    return done + pending


def label(report: str) -> dict[str, Label]:
    """The findings that a report mentions. Of several mentions, the most affirmative counts.

    `No Finding` is present when nothing but support devices is present or uncertain.
    """
    labels: dict[str, Label] = {}
    for sentence in sentences(statements(unicodedata.normalize("NFKC", report))):
        for statement in _split(_with_sizes(_scan(_without_field_name(_spelt(sentence))))):
            for finding, new in _label_statement(statement):
                labels[finding] = max(new, labels.get(finding, new), key=_STRENGTH.__getitem__)
    if not positives(labels) - {phrases.DEVICES}:
        labels[phrases.NO_FINDING] = "present"
    return {finding: labels[finding] for finding in phrases.FINDINGS if finding in labels}


def positives(labels: dict[str, Label]) -> set[str]:
    """Uncertain counts as present."""
    return {finding for finding, value in labels.items() if value != "absent"}
