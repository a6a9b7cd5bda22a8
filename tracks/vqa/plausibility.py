"""Whether an answer is of the kind that its question asks for. No reference is used."""

from __future__ import annotations

import re

from tracks.answers.normalise import canonical, words
from tracks.answers.reading import asks_yes_or_no, choice, polarity, stated
from tracks.scores import Trivial
from tracks.text import has_special_tokens
from tracks.vqa.files import Question

MAX_WORDS = 60
_PLACEHOLDER = re.compile(
    r"(?i)\W*(?:unknown|n/?a|null|nan|todo|error|placeholder|dummy|i (?:do not|don't) know)?\W*"
    r"|(?:heuristic|fallback|placeholder|mock|dummy|stub|error):(?s:.*)"
)


def trivial(question: Question, answer: str) -> Trivial | None:
    if question.options and choice(answer, question.options):
        return None
    if not words(answer) or (len(answer) < 200 and _PLACEHOLDER.fullmatch(answer)):
        return "empty"
    return "copy" if canonical(answer) == canonical(question.text) else None


def implausible(question: Question, answer: str) -> str | None:
    if has_special_tokens(answer):
        return "the answer holds a decoder's special tokens"
    if kind := trivial(question, answer):
        return (
            "the answer repeats the question" if kind == "copy" else "the answer is a placeholder"
        )
    if question.options:
        chosen = choice(answer, question.options)
        return None if chosen else "the answer does not choose exactly one of the options"
    if polarity(answer, question.text):
        return None
    if asks_yes_or_no(question.text):
        return "the question asks for yes or no, and the answer is neither"
    if len(words(stated(answer))) > MAX_WORDS:
        return f"the answer has over {MAX_WORDS} words, and only an exact match scores"
    return None
