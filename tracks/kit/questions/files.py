"""The three JSON files of a case: the question, the reference and the submitted answer."""

from __future__ import annotations

import json
import math
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tracks.core.errors import InvalidOutput, TaskError
from tracks.kit.answers.normalise import canonical
from tracks.kit.answers.reading import choice, exact_choice, polarity, stated, wordings
from tracks.kit.text import decode, fold_keys, parse_json, read_text, without_colour

QUESTION = "question.json"
ANSWER = "answer.json"
MAX_ANSWER = 4000
"""In characters."""
_MAX_FILE_BYTES = 1 << 20
TARGET = "answer"
_NO_CHOICE = "(the reply chose no single option)"


@dataclass(frozen=True)
class Answer:
    text: str
    meaning: str
    """The chosen letter, yes or no, or else the normalised text."""


@dataclass(frozen=True)
class Question:
    text: str
    images: tuple[str, ...]
    options: Mapping[str, str]
    """Letter to text; empty for a question that is not multiple choice."""
    others: tuple[tuple[str, str], ...] = ()
    """Further keys that hold one value each, with that value."""


@dataclass(frozen=True)
class Reference:
    answer: str
    """The letter, for multiple choice."""
    closed: bool | None = None
    """The dataset's own class of the question, if it has one."""


def scalar_text(value: object) -> str | None:
    """A JSON string, number or boolean as text; None for anything else."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return format(Decimal(str(value)), "f")  # 0.00001, where `str` gives 1e-05
    if isinstance(value, str):
        return without_colour(value).encode(errors="replace").decode().strip()
    return None


def parse_options(value: object) -> dict[str, str]:
    """A map from letter to text, or a list of texts, which is lettered from A. Or ValueError."""
    if isinstance(value, list) and len(value) <= len(string.ascii_uppercase):
        value = dict(zip(string.ascii_uppercase, value, strict=False))
    if not isinstance(value, dict):
        raise ValueError("`options` must map letters to texts")
    options = {str(key).strip(): scalar_text(text) or "" for key, text in value.items()}
    if len({key.casefold() for key in options}) < len(value) or len(value) > 26:
        raise ValueError("`options` must have at most 26 letters, all different")
    if not all(key.isalnum() and text for key, text in options.items()):
        raise ValueError("each of `options` needs a letter and a text")
    return _without_letters(options)


def _without_letters(options: dict[str, str]) -> dict[str, str]:
    """`A. liver`, `B:spleen` lose their letters. One alone may be a name, as `B. cereus` is."""
    marks = {
        key: re.fullmatch(rf"(?is)[(\[]?{key} ?(?:[:\uff1a、)\]]|\.(?!\d)|[-–] )\s*(\S.*)", text)
        for key, text in options.items()
    }
    marked = {key: mark[1] for key, mark in marks.items() if mark}
    by_colon = sum(bool(re.match(r"\w ?:", options[key])) for key in marked)
    return options | marked if len(marked) == len(options) or by_colon > 1 else options


def _answer(fields: Mapping[str, Any]) -> str:
    if "answer" not in fields:
        raise ValueError("no key `answer`")
    text = scalar_text(fields["answer"])
    if text is None:
        raise ValueError("`answer` must be one string or number")
    if not text:
        raise ValueError("`answer` is empty")
    if len(text) > MAX_ANSWER:
        raise ValueError(f"`answer` has {len(text):,} characters, and the limit is {MAX_ANSWER:,}")
    return text


def read_output(path: Path) -> str:
    try:
        return _answer(fold_keys(parse_json(decode(path.read_bytes()))))
    except ValueError as error:
        raise InvalidOutput(str(error)) from None


def read_question(public: Path) -> Question:
    path = public / QUESTION
    try:
        fields = fold_keys(parse_json(read_text(path, _MAX_FILE_BYTES)))
        text, images = fields.pop("question", None), fields.pop("images", None) or []
        if not isinstance(text, str) or not text.strip():
            raise ValueError("`question` must be a text")
        images = [images] if isinstance(images, str) else images
        if not isinstance(images, list) or not all(isinstance(name, str) for name in images):
            raise ValueError("`images` must be a list of file names")
        options = fields.pop("options", None) or {}
        others = tuple((key, held) for key in fields if (held := scalar_text(fields[key])))
        return Question(text.strip(), tuple(images), parse_options(options), others)
    except ValueError as error:
        raise TaskError(f"{path}: {error}. Correct it; see docs/tracks/vqa.md.") from None


def reference_letter(answer: str, options: Mapping[str, str]) -> str:
    """The option that a reference names. Raises ValueError if it names none."""
    whole = wordings(answer)[-1]
    letter = exact_choice(answer, options) or exact_choice(whole, options)
    # An answer's lenient reading would take `Hemophilia A`, misspelt for option C, as option A.
    labelled = re.fullmatch(r"\(?(?:option )?(\w+)\b[ .:)–-]*(.*)", whole, re.I | re.S)
    if letter is None and labelled and (key := exact_choice(labelled[1], options)):
        letter = key if canonical(labelled[2]) in ("", canonical(options[key])) else None
    if letter is None:
        raise ValueError(f"the answer {answer[:60]!r} is not one of {', '.join(options)}")
    return letter


def read_reference(private: Path, question: Question) -> Reference:
    path = private / ANSWER
    try:
        fields = fold_keys(parse_json(read_text(path, _MAX_FILE_BYTES)))
        answer, closed = _answer(fields), fields.get("closed")
        if not isinstance(closed, bool | None):
            raise ValueError("`closed` must be true or false")
        if question.options:
            answer = reference_letter(answer, question.options)
        return Reference(answer, closed)
    except ValueError as error:
        raise TaskError(f"{path}: {error}. Correct it; see docs/tracks/vqa.md.") from None


def write_json(path: Path, fields: Mapping[str, Any]) -> None:
    path.unlink(missing_ok=True)  # it may be a hard link to another task's file
    path.write_text(json.dumps(fields, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_case(public: Path, private: Path, question: Question, reference: Reference) -> None:
    options = {"options": dict(question.options)} if question.options else {}
    write_json(public / QUESTION, {"question": question.text, "images": question.images, **options})
    closed = {} if reference.closed is None else {"closed": reference.closed}
    write_json(private / ANSWER, {"answer": reference.answer, **closed})


def as_text(question: Question) -> str:
    options = (f"{letter}. {text}" for letter, text in question.options.items())
    return "\n".join([f"Question: {question.text}", *options])


def wording(question: Question) -> str:
    """Equal for two questions whose words are the same, whatever their options."""
    return " ".join(re.findall(r"\w+", question.text.casefold())) or question.text


def meaning(question: Question, reply: str) -> str | None:
    """The letter, yes or no, or the normalised words that a reply commits to."""
    if not reply.strip():
        return None
    if question.options:
        return choice(reply, question.options)
    return polarity(reply, question.text) or canonical(stated(reply)) or None


def write_output(folder: Path, question: Question, reply: str) -> None:
    """A reply that is too long to be valid gives way to what it commits to. A blank one is none."""
    reply = scalar_text(reply) or ""
    if len(reply) > MAX_ANSWER and question.options:
        reply = choice(reply, question.options) or _NO_CHOICE
    elif len(reply) > MAX_ANSWER:
        reply = polarity(reply, question.text) or stated(reply)[:MAX_ANSWER]
    if reply:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / ANSWER, {"answer": reply})
