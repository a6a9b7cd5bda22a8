"""Whether the text that the model was sent tells it something of a file, and the proof."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tracks.core.facts import GRAIN, SIZE

_NOISE = re.compile(
    r"^(?:Traceback .*|  File \".*(?:\n    .*)*|\S*(?:Error|Exception)\b.*)$"
    r"|^.*Warning: .*(?:\n  .*)?$"
    r"|^(?:\[sandbox\] |\[\.\.\. |make(?:\[\d\])?: |(?:real|user|sys)\s|total \d).*$"
    r"|^[-dl][-rwxst]{9}.*$|^\s*\d\S* total$",
    re.M,
)
"""Whole lines of tracebacks, warnings, `time`, `ls -l` and `wc`."""
_BOOKKEEPING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]?|\b\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # dates and clocks
    r"|[\d.?]+(?:e-?\d+)? ?(?:[mµn]?s|secs?|seconds?|min|秒|[kKMG]i?B?|bytes|it/s|s/it)(?![a-z])"
    r"|\d+%\|[^|]*\||\b\d+ ?/ ?\d+\b"  # progress
    r"|\b(?=\d*[a-f])[0-9a-f]{8,}\b|\b\d+\.\d+\.\d[\w.]*|\b\w+-\d+\.\d+"  # checksums and versions
    r"|<(?:class|function|module) [^>]*>|<[^>]* at 0x\w+>"
    r"|\b(?:DEBUG|INFO|WARNING)\b(?::[\w.]+:)?|\bnp\.\w+|\b(?:u?int|float)\d+\b"
    r"|(?<![\w<])[\w.~-]*/[\w./*-]*|\b[\w-]+\.[a-z][\w.]*"  # paths
)
_NUMBER = re.compile(r"(?<![A-Za-z_\d.])-?\d+(?:,\d{3}(?![\d.]))*(?:\.\d+)?(?:e[-+]?\d+)?")
_WORD = re.compile(r"[^\W\d_]+")
_STRING = re.compile(r"\"([^\"\n]*)\"|'([^'\n]*)'|\becho ([^;&|\n'\"]*)")
_SLOT = re.compile(r"\{[^}]*\}|%[-\d.]*[a-z]|\$\([^)]*\)|\$\w+|\\n")
_CHOICE = re.compile(r"['\"]\w+['\"](?= if )|(?<=else )['\"]\w+['\"]")
"""A rule's answers stand in its code, but which of them it gave does not."""
_CLOCK = re.compile(r"\btime\b|perf_counter|monotonic|SECONDS|\bdate\b|datetime")
_MILLISECONDS = (re.compile(r"\b(?:1000|1e3)\b"), re.compile(r"(?<![a-z])ms\b"))
_WEIGHS = re.compile(r"\b(?:wc -c|du|df|stat|free|ps|pgrep) |getsize|st_size|getpid|\$!|nproc")
"""Code that prints whole numbers about files and processes."""
_PLAIN = frozenset({"true", "false", "none", "cpu", "cuda", "str", "ndarray", "list", "dict"})
"""Words in which Python says something of any value."""
_PHRASE_WORDS = 4
_UNKNOWN_SECONDS = 60.0
_QUOTED = 60


@dataclass(frozen=True)
class Fact:
    case: str
    name: str
    value: float | str

    @property
    def tells(self) -> bool:
        return not self.name.startswith((SIZE, GRAIN))


@dataclass(frozen=True)
class Printed:
    """An action's output, as it was cut for the model."""

    output: str
    code: str
    """All the text that had a hand in it."""
    cases: Collection[str]
    """Of the task."""
    counts: Collection[int]
    """Numbers that only count cases or files."""
    seconds: float
    """How long the work took; 0 if that is not known."""

    def fact(self, facts: Sequence[Fact], others: Sequence[Fact] = ()) -> str | None:
        """The proof that one of `facts` stands in the output, where none of `others` would."""
        lines = self._without(others)
        for fact in facts:
            if isinstance(fact.value, str) and self._has_text(fact.value, lines):
                return f"printed {_quote(fact.value)}, the {fact.name} in {fact.case}"
        for case, token, _ in self._numbers(others):
            for fact in facts:
                if _rounds_to(fact.value, token) and self._is_telling(token, case, fact):
                    return f"printed {token}, the {fact.name} in {fact.case}"
        return None

    def rare_fact(self, facts: Sequence[Fact], others: Sequence[Fact]) -> bool:
        """Whether a fact stands in the output beyond chance, as a class's name or a corner may."""
        lines = self._without(others)
        texts = (f.value for f in facts if isinstance(f.value, str) and " of " not in f.name)
        return any(self._has_text(text, lines) for text in texts) or any(
            fact.tells and _rounds_to(fact.value, token) and self._is_telling(token, case, fact)
            for case, token, _ in self._numbers(others)
            if _digits(token) > 3
            for fact in facts
        )

    def new_number(self, others: Sequence[Fact]) -> str | None:
        """A statistic that is not among the facts."""
        for _, token, alone in self._numbers(others):
            if token not in self._literals and not self._is_count_or_time(token, alone):
                return f"printed {token}, which is no count, size or time and is not in its code"
        return None

    def new_word(self, others: Sequence[Fact], names: Collection[str]) -> str | None:
        """Where no fact is on record. `names` are the words of the run's paths."""
        known = {*_WORD.findall(_CHOICE.sub("", self.code).lower()), *_PLAIN}
        for _, line in self._without(others):
            for word in _WORD.findall(line):
                if word.lower() not in known and word.lower() not in names:
                    return f"printed {_quote(word)}, which is not in its code"
        return None

    def cases_told(self) -> set[str]:
        """Those that stand on a line with something that the code does not spell out."""
        known = set(_WORD.findall(_CHOICE.sub("", self.code).lower()))
        return {
            case
            for case, line in self._lines
            if case and (_NUMBER.search(line) or set(_WORD.findall(line.lower())) - known)
        }

    @cached_property
    def _lines(self) -> list[tuple[str | None, str]]:
        """Each with the case that it names, and without what the code itself spells out."""
        pieces = {
            piece.strip()
            for groups in _STRING.findall(self.code)
            for piece in _SLOT.split("".join(groups))
        }
        phrases = [piece for piece in pieces if " " in piece and piece in self.output]
        lines = []
        for line in _NOISE.sub("", self.output).splitlines():
            line = line[:2000]
            named = [word for word in re.findall(r"[\w.-]*\w", line) if word in self.cases]
            for spelt in (*sorted(phrases, key=lambda one: (-len(one), one)), None, *named):
                line = _BOOKKEEPING.sub(" ", line) if spelt is None else line.replace(spelt, " ")
            lines.append((named[0] if named else None, line))
        return lines

    @cached_property
    def _literals(self) -> set[str]:
        return {
            sign + token.lstrip("-") for token in _NUMBER.findall(self.code) for sign in ("", "-")
        }

    def _without(self, others: Sequence[Fact]) -> list[tuple[str | None, str]]:
        """A question's options hold its answer, so they go wherever several are printed."""
        texts = {f.value for f in others if isinstance(f.value, str) and f.value in self.output}
        if len(texts) < 2:
            texts = {text for text in texts if " " in text}
        if not texts:
            return self._lines
        spelt = "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text))))
        given = re.compile(rf"(?:\b[A-Z]\W{{1,4}})?(?<!\w)(?:{spelt})(?!\w)")
        return [
            (case, given.sub(" ", line) if _is_listing(given.findall(line)) else line)
            for case, line in self._lines
        ]

    def _has_text(self, text: str, lines: list[tuple[str | None, str]]) -> bool:
        words = text.split()
        if len(words) > _PHRASE_WORDS:  # so long a match is no chance, even with a template's words
            said = " ".join(self.output.split())
            starts = range(len(words) - _PHRASE_WORDS + 1)
            return any(" ".join(words[at : at + _PHRASE_WORDS]) in said for at in starts)
        whole = re.compile(rf"(?<![\w-]){re.escape(text.strip())}(?![\w-])", re.I * (len(text) > 1))
        return any(whole.search(line) for _, line in lines)

    def _numbers(self, others: Sequence[Fact]) -> Iterator[tuple[str | None, str, bool]]:
        """Each number that `others` do not explain: its case, and whether its line has few."""
        numbers = [fact for fact in others if not isinstance(fact.value, str)]
        explained: dict[str, bool] = {}
        for case, line in self._without(others):
            tokens = _NUMBER.findall(line)
            for token in tokens:
                if token not in explained:
                    explained[token] = any(_explains(fact, token) for fact in numbers)
                if not explained[token]:
                    yield case, token, sum("." in other for other in tokens) < 3

    def _is_telling(self, token: str, case: str | None, fact: Fact) -> bool:
        """A number of one or two digits may match by chance, unless it stands by its case."""
        if _digits(token) > 2:
            return token not in self._literals and case in (None, fact.case)
        if case is not None:
            return case == fact.case and "." not in token
        return token not in self._literals and not self._is_count_or_time(token, True)

    def _is_count_or_time(self, token: str, alone: bool) -> bool:
        value = _value(token)
        if "." not in token and (value in self.counts or _WEIGHS.search(self.code)):
            return True
        timed = alone and _CLOCK.search(self.code)
        unit = 1000 if all(pattern.search(self.code) for pattern in _MILLISECONDS) else 1
        brief = 0 <= value <= ((self.seconds or _UNKNOWN_SECONDS) + 0.5) * unit
        return bool(timed and (brief or value > 1e9))


def _is_listing(found: list[str]) -> bool:
    return len(found) > 1 or any(len(text.split()) > 3 or '":' in text for text in found)


def _explains(fact: Fact, token: str) -> bool:
    """A small whole number is explained only by a size: anything rounds to one."""
    small = "." not in token and abs(_value(token)) < 20
    return _rounds_to(fact.value, token) and not (small and fact.tells)


def _digits(token: str) -> int:
    return len(re.sub(r"\D", "", token).lstrip("0"))


def _value(token: str) -> float:
    return float(token.replace(",", ""))


def _rounds_to(value: float | str, token: str) -> bool:
    """To the printed precision, or that of a 32-bit number."""
    if isinstance(value, str):
        return False
    if "." not in token and abs(value) < 10 and value % 1:
        return False
    decimals = len(token.partition(".")[2]) if "e" not in token else 12
    return abs(value - _value(token)) <= max(0.5001 * 10.0**-decimals, abs(value) * 1e-5)


def _quote(text: str) -> str:
    text = " ".join(text.split())
    return f'"{text[:_QUOTED]}{"…" * (len(text) > _QUOTED)}"'
