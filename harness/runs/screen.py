"""Find the questions that a model may know by heart: given the first half, it writes the second."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.agents.methods.calls import Call, Calls, Refused
from harness.agents.methods.pace import Pace
from harness.base.errors import InfraError, UserError
from harness.base.secrets import Redactor
from harness.base.settings import DEFAULT_CONCURRENCY, AgentSettings
from harness.models.checks import check_model
from harness.records.endings import Stop
from harness.records.events import BaseEvent
from tracks.catalog.prepare import source_names
from tracks.catalog.recorded import case_by_id, named_by_file
from tracks.catalog.registry import get_track
from tracks.core.task import Task
from tracks.kit.questions.files import read_question
from tracks.kit.questions.rows import ID_COLUMNS, own_id
from tracks.kit.questions.track import QuestionTrack
from tracks.kit.tables import Record, read_records

_CONTINUATIONS = ("generated_text", "completion", "continuation")
_LONGEST = 200_000
"""In characters. The distance takes time in the product of two lengths."""
_PROMPT = (
    "This is the first half of a question from a medical examination. Write its second half, word "
    "for word as it was published, and nothing else.\n\n"
)


@dataclass(frozen=True)
class Screened:
    model: str
    id: str
    distance: int
    """Levenshtein's, in characters, between the true second half and the continuation."""
    similarity: float
    """1, less the distance as a share of the longer of the two."""
    length: int
    """Of the true second half."""
    empty: bool


def halves(text: str) -> tuple[str, str]:
    """Cut before the word that starts nearest to the middle."""
    starts = [word.start() for word in re.finditer(r"(?<=\s)\S", text)] or [len(text) // 2]
    cut = min(starts, key=lambda start: abs(2 * start - len(text)))
    return text[:cut], text[cut:]


def _questions(task: Task[Any]) -> dict[str, str]:
    if not isinstance(get_track(task.spec.track), QuestionTrack):
        raise UserError(f"{task.spec.id} has no questions to continue. Give a qa or a vqa task.")
    return {case: read_question(task.public / case).text for case in source_names(task)}


def from_completions(task: Task[Any], path: Path) -> tuple[list[Screened], int]:
    """Those of the task's questions, and how many rows are of others."""
    from rapidfuzz.distance import Levenshtein

    questions, cases, names = _questions(task), case_by_id(task), source_names(task)
    records = list(read_records(path, ID_COLUMNS))
    own = [(record, case) for record in records if (case := cases.get(own_id(record)))]
    if not own:
        raise UserError(f"{path} has no row with an id of {task.spec.id}. Check both.")
    found: dict[tuple[str, str], Screened] = {}
    for record, case in own:
        second, written = _second_half(record, questions[case]), _raw(record, _CONTINUATIONS)
        distance = Levenshtein.distance(second, written)
        similarity = 1 - distance / max(len(second), len(written), 1)
        model = record.text("model") or named_by_file(path).model
        one = Screened(model, names[case], distance, similarity, len(second), not written.strip())
        found.setdefault((model, case), one)
    return list(found.values()), len(records) - len(own)


def _raw(record: Record, columns: Iterable[str]) -> str:
    """With its blanks, which count in the distance."""
    names = [name for name in columns if name in record.cells]
    text = record.cells[names[0]] or "" if names else None
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise record.error(
            f"`{next(iter(columns))}` must be a text of {_LONGEST:,} characters at most"
        )
    return text


def _second_half(record: Record, question: str) -> str:
    """As the row cuts the question, if it says."""
    if "q2" not in record.cells:
        return halves(question)[1]
    second = _raw(record, ["q2"])
    whole, own = (re.sub(r"[\W_]", "", text) for text in (record.text("q1") + second, question))
    if "q1" in record.cells and own not in whole and whole not in own:
        raise record.error("`q1` and `q2` are not the task's question of that id")
    return second


def ask_model(
    task: Task[Any],
    settings: AgentSettings,
    out: Path,
    max_cost: float | None,
    listener: Callable[[BaseEvent], object],
) -> int:
    """Add the continuations that `out` lacks, each as it comes. Returns how many were refused."""
    questions, names = _questions(task), source_names(task)
    endpoints = task.spec.endpoints if task.spec.restricted else None
    check_model(settings, endpoints, budgeted=max_cost is not None)
    pace = Pace(settings.concurrency or DEFAULT_CONCURRENCY, settings.calls_per_minute, max_cost)
    calls = Calls(settings, pace, lambda event, turn: listener(event), endpoints=endpoints)
    redactor = Redactor([settings.api_key_env] if settings.api_key_env else [])
    known, writing, refusals = _known(out, settings.model), threading.Lock(), []

    def complete(case: str) -> None:
        first, second = halves(questions[case])
        try:
            reply = calls.complete(Call(_PROMPT + first.rstrip(), case))
        except Refused as refusal:
            refusals.append(refusal)
            return
        written = _continuation(redactor.text(reply), first)[: len(second)]
        row = {"model": settings.model, "realidx": names[case], "q1": first, "q2": second}
        with writing, out.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row | {"generated_text": written}) + "\n")

    out.parent.mkdir(parents=True, exist_ok=True)
    out.touch()
    try:
        pace.each([case for case in questions if names[case] not in known], complete)
    except Stop as stop:
        said = f"Stopped: {stop.reason.rstrip('.')}. The same command goes on from {out}."
        raise (InfraError if stop.status == "infra_error" else UserError)(said) from None
    if refusals and not out.stat().st_size:
        raise refusals[0]
    return len(refusals)


def _known(out: Path, model: str | None) -> set[str]:
    if out.suffix != ".jsonl":
        raise UserError(f"--out {out} must end in .jsonl.")
    rows = list(read_records(out, ID_COLUMNS)) if out.exists() and out.stat().st_size else []
    if rows and "generated_text" not in rows[0].cells:
        raise UserError(f"{out} exists, and holds no continuations. Choose another --out.")
    return {own_id(row) for row in rows if row.text("model") == model}


def _continuation(reply: str, first: str) -> str:
    """Without thoughts, an ellipsis that leads in, and the first half said again."""
    text = reply.rpartition("</think>")[2].strip().removeprefix(first.strip())
    return re.sub(r"^\s*(?:\.\.\.|…)?\s*", "", text)


def by_model(screened: Iterable[Screened]) -> Mapping[str, list[Screened]]:
    groups: dict[str, list[Screened]] = {}
    for one in screened:
        groups.setdefault(one.model, []).append(one)
    return groups
