"""A task's keys and its reports, read by the same rules whether submitted or a reference."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Keyword, TaskSpec, is_hidden
from tracks.kit.text import decode, read_text, without_colour

TARGET = "report"
REPORT = "report.txt"
IMAGES = "images"
MAX_CHARACTERS = 10_000
MAX_BYTES = 1 << 16
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_ASKING = (
    r"(?:clinical )?(?:indications?|history)|clinical (?:information|details|data|question|notes)"
    r"|reason for (?:the )?(?:exam|examination|study|referral|request)"
)
_ADVISING = r"notification|recommendation(?:s|\(s\))?"
_CONTEXT = rf"{_ASKING}|{_ADVISING}|comparisons?|technique|examination|exam"
"""Headings of the sections that state no findings."""
_STATING = "findings and impression|findings?|impressions?|conclusions?"
# A heading begins a line or a sentence, or is in capitals after text that is not.
_HEADING = re.compile(
    rf"(?im)(?:(?:^|(?<=[.:?]))[ \t]*|(?-i:(?<=[^A-Z \t])[ \t]+(?=[A-Z]{{4}})))"
    rf"({_CONTEXT}|{_STATING})[ \t]*:"
)
_BARE_HEADING = re.compile(rf"(?im)^[ \t]*({_ASKING}|{_ADVISING}|{_STATING})[ \t]*$")
_CONTINUES = re.compile(
    r"(?i)(?:,|\b(?:an?|and|are|be|for|is|(?<![:=-] )(?<!:)no|not|of|or|the|to|without))$"
)
_ADJECTIVES = (" acute", " focal", " pleural", " pulmonary")
_FIELD = re.compile(r"[\w /&-]{1,40}:")
_BULLET = r"(?:[ \t]*+(?:[-•+]|\d{1,2}[.)]))?[ \t]++"
"""Blanks alone count, since `_sections` drops a star."""
_DENIED_LIST = re.compile(
    rf"(?i)\b(no|(?:no|without)(?: \w+){{1,3}} of|negative for|absence of)(?: the following)?:"
    rf"\n{{0,2}}((?:\n{_BULLET}\S.*)+)"
)
_ABBREVIATION = re.compile(
    r"(?i)\b(?:vs|e\.g|i\.e|(?:y\.o|approx|sig|[lr]t|neg)(?=\. (?-i:[a-z])))\."
)
_CONTINUATION = re.compile(r"(?i)(?:and|or|nor|is|are|has|have|cannot)\b")
_OPENS = re.compile(r"[A-Z][a-z]|[-*•|]|\d+[.)]")
_WRAPPED_WIDTH = 50
_SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[;!\n。]")


class ReportSpec(TaskSpec):
    profile: Annotated[Literal["open", "paper"], Keyword] = "open"
    """The set of metrics. `paper` needs the extra of that name, and its models' weights."""


def fault(text: str) -> str | None:
    """Why this text cannot be a report; None if it can."""
    if len(text) > MAX_CHARACTERS:
        return f"{len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
    if _BINARY.search(text):
        return "binary data, not text"
    return None if any(map(str.isalnum, text)) else "no words"


def read_output(path: Path) -> str:
    try:
        text = without_colour(decode(path.read_bytes())).strip()
    except ValueError as error:
        raise InvalidOutput(str(error)) from None
    if reason := fault(text):
        raise InvalidOutput(reason)
    return text


def read_reference(private: Path) -> str:
    text = without_colour(read_text(private / REPORT, MAX_BYTES)).strip()
    if reason := fault(text):
        raise TaskError(f"{private / REPORT} holds {reason}. Correct it, or remove the case.")
    return text


def image_files(public: Path) -> list[Path]:
    paths = (public / IMAGES).iterdir()
    return sorted(path for path in paths if path.is_file() and not is_hidden(path.name))


def _sections(text: str) -> list[tuple[str, str]]:
    """Each heading, in lower case, with its text. What precedes the first has the heading ''."""
    first, *rest = _HEADING.split(_BARE_HEADING.sub(r"\1:", re.sub(r"[*#]", "", text)))
    return [("", first), *zip(map(str.lower, rest[::2]), rest[1::2], strict=True)]


def section(text: str, name: str) -> str:
    """The `findings` or the `impression`; empty if the report has no such heading."""
    bodies = (body for heading, body in _sections(text) if heading.startswith(name.rstrip("s")))
    return tidy("\n\n".join(bodies))


def tidy(text: str) -> str:
    """Unwrapped, without spare blanks. Other line breaks stay: one may end a negation."""
    lines = pairwise(["", *(" ".join(line.split()) for line in text.splitlines())])
    joined = "".join((" " if _wraps(before, line) else "\n") + line for before, line in lines)
    return re.sub(r"\n{3,}", "\n\n", joined).strip()


def statements(text: str) -> str:
    """The report without its indication, history and the like, which only ask about findings."""
    parts = _sections(text)
    kept = []
    for index, (heading, body) in enumerate(parts):
        if re.fullmatch(_CONTEXT, heading):
            # Unless a heading marks where the findings begin, they follow a line or a sentence.
            headed = any(re.fullmatch(_STATING, later) for later, _ in parts[index : index + 9])
            if headed or re.fullmatch(_ADVISING, heading):
                ending = r"\n\s*\n"
            elif re.fullmatch(_ASKING, heading) and "\n" in body.strip():
                ending = r"\n"
            else:
                ending = r"\n|\.\s"
            body = "".join(re.split(ending, body.strip(), maxsplit=1)[1:])
        kept.append(body)
    return "\n\n".join(kept)


def _deny_each(found: re.Match[str]) -> str:
    """`No evidence of:` above a list holds for each of its items."""
    return re.sub(rf"\n{_BULLET}", f".\n{found[1]} ", found[2]).removeprefix(".\n")


def _wraps(previous: str, line: str) -> bool:
    if not previous or not line or previous.endswith(":"):
        return False
    cut = len(previous) >= _WRAPPED_WIDTH or previous.endswith(_ADJECTIVES)
    wrapped = cut and not _OPENS.match(line)
    return bool(wrapped or _CONTINUES.search(previous[-12:]) or _CONTINUATION.match(line))


def sentences(text: str) -> list[str]:
    """A line break ends a sentence, unless the line was only wrapped."""
    text = _ABBREVIATION.sub(lambda found: found[0].replace(".", "") + " ", text)
    joined, previous = [], ""
    for line in map(str.strip, _DENIED_LIST.sub(_deny_each, text).splitlines()):
        if line or not previous.endswith(":"):
            value = previous.endswith(":") and not _FIELD.match(line)  # of the field above it
            joined += [" " if value or _wraps(previous, line) else "\n", line]
            previous = line
    parts = (" ".join(part.split()) for part in _SENTENCE_END.split("".join(joined)))
    return [part for part in parts if part]
