"""Read a table of answers that were recorded elsewhere, and find each one's case."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tracks.catalog.prepare import source_names
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError
from tracks.core.task import Task
from tracks.kit.questions.files import meaning, read_question, read_reference, scalar_text
from tracks.kit.questions.rows import ID_COLUMNS, own_id, repeated_id
from tracks.kit.questions.track import QuestionTrack
from tracks.kit.tables import Record, read_records, unpacked
from tracks.kit.text import column_key, parse_number

MAX_AGENTS = 1000
_FEW_LOST = 2
"""Questions, or per cent of them. If more have no row at all, the table is of another task."""
_SAME_TASK = "Prepare or curate a task of just the questions that were asked."
_PREDICTED = ("predicted_answer", "prediction", "pred", "response", "reply", "output")
_WHO = ("model", "method", "agent")
_OF_THE_QUESTION = {"question", "options", "answer_idx", "answer", "subject", "category", "label"}
_OF_THE_QUESTION |= {"correct", "correct_answer", "gold", "ground_truth", "reference", "split"}
_OF_THE_QUESTION |= {"notes", "remarks", "comment", "comments"}
_AMOUNTS = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cost_usd": ("cost_usd", "cost"),
    "seconds": ("seconds", "time_elapsed"),
}
_NOT_AGENTS = {"", "unnamed:_0", *ID_COLUMNS, *_OF_THE_QUESTION}
_NOT_AGENTS |= {column for columns in _AMOUNTS.values() for column in columns}
_BENCHMARK_FILE = re.compile(r"(.+?)-(?:mmlu-pro|medxpertqa-[ru]|\w+)-test(?:_hard)?-(.+)")


@dataclass(frozen=True)
class Said:
    record: Record
    text: str
    amounts: Mapping[str, float] = field(default_factory=dict)
    """Those of `input_tokens`, `output_tokens`, `cost_usd` and `seconds` that were recorded."""


@dataclass(frozen=True)
class Who:
    model: str
    method: str = ""
    agent: str = ""

    @property
    def name(self) -> str:
        both = self.method and self.model and f"{self.method} ({self.model})"
        return self.agent or both or self.model or self.method


@dataclass(frozen=True)
class Respondent:
    who: Who
    answers: Mapping[str, Said]
    """By case."""
    warnings: tuple[str, ...]


def case_by_id(task: Task[Any]) -> dict[str, str]:
    """A case goes by its id in the download, or else by its folder's name."""
    names = {name: case for case, name in source_names(task).items()}
    # VQA's tables put a row's number before its id.
    bare = {name[8:]: case for name, case in names.items() if re.match(r"\d{7} ", name)}
    return {case: case for case in task.case_ids} | bare | names


def named_by_file(path: Path) -> Who:
    """MedicalAgentsBench names a file of results MODEL-SET-SPLIT-METHOD."""
    found = _BENCHMARK_FILE.fullmatch(path.stem)
    return Who(found[1], found[2]) if found else Who(path.stem)


def read_answers(paths: Sequence[Path], task: Task[Any]) -> list[Respondent]:
    """A table has a row per answer, or a row per question and a column per model."""
    if not isinstance(get_track(task.spec.track), QuestionTrack):
        raise TaskError(f"{task.spec.id} has no questions, so no table of answers can be scored.")
    said: dict[Who, list[Said]] = {}
    for path in paths:
        records = list(read_records(path, ID_COLUMNS))
        if not records:
            raise TaskError(f"{path} holds no answers. Check the file.")
        for who, one in _long(records) if _is_long(records[0]) else _wide(records):
            said.setdefault(who, []).append(one)
            if len(said) > MAX_AGENTS:
                raise TaskError(f"{path} names over {MAX_AGENTS:,} agents. Check its columns.")
    if twice := [name for name, n in Counter(who.name for who in said).items() if n > 1]:
        raise TaskError(f"Two of the table's models or methods are the agent {twice[0]!r}.")
    cases = case_by_id(task)
    by_id = {who: _by_id(own, cases) for who, own in said.items()}
    vouched = any(len(found) == len(task.case_ids) for found in by_id.values())
    respondents = [_respondent(who, said[who], by_id[who], task, vouched) for who in said]
    for respondent in respondents:
        _require_choices(respondent, task)
    unasked = set(task.case_ids).difference(*(one.answers for one in respondents))
    if len(unasked) > max(_FEW_LOST, _FEW_LOST * len(task.case_ids) / 100):
        raise TaskError(
            f"{paths[0]} has no row for {len(unasked):,} of the {len(task.case_ids):,} questions "
            f"of {task.spec.id}, such as {min(unasked)}. {_SAME_TASK} To count them as wrong, add "
            "rows with empty answers."
        )
    return respondents


def _is_long(record: Record) -> bool:
    named = record.cells.keys() & {*_PREDICTED, *_WHO}
    return bool(named) or record.cells.keys() <= _NOT_AGENTS


def _wide(records: Sequence[Record]) -> Iterator[tuple[Who, Said]]:
    columns = {column_key(heading): heading for record in records for heading in record.headings}
    for key, heading in columns.items():
        if key not in _NOT_AGENTS:
            yield from ((Who(heading), Said(record, _text(record, key))) for record in records)


def _long(records: Sequence[Record]) -> Iterator[tuple[Who, Said]]:
    columns, table = {key for record in records for key in record.cells}, records[0].table
    # Beside the question's own columns, `answer` is its reference.
    own = () if columns & {"answer_idx", "options"} else ("answer",)
    column = next((name for name in (*_PREDICTED, *own) if name in columns), None)
    if column is None:
        raise TaskError(f"{table} has no column of recorded answers. Name it `predicted_answer`.")
    for record in records:
        who = Who(*map(record.text, _WHO)) if columns & set(_WHO) else named_by_file(table)
        if not who.name:
            raise record.error("no `model`")
        yield who, Said(record, _text(record, column), _amounts(record))


def _text(record: Record, column: str) -> str:
    cell = record.cells.get(column)
    return json.dumps(cell) if isinstance(cell, dict | list) else scalar_text(cell) or ""


def _amounts(record: Record) -> dict[str, float]:
    usage = unpacked(record.cells.get("token_usage"))
    flat = replace(record, cells={**usage, **record.cells}) if isinstance(usage, dict) else record
    found = {}
    for name, columns in _AMOUNTS.items():
        if (text := flat.text(*columns).lstrip("$")).lower() not in ("", "nan", "na", "n/a"):
            if name.endswith("tokens") and re.fullmatch(r"\d{1,3}(?:[\s,.']\d{3})+", text):
                text = re.sub(r"\D", "", text)  # a count has no decimals
            found[name] = parse_number(text, f"{record.table}, {record.place}")
            if not 0 <= found[name] < 1e9:
                raise record.error(f"`{columns[0]}` is {text}")
    return found


def _by_id(said: Sequence[Said], cases: Mapping[str, str]) -> dict[str, Said]:
    """Of two answers to one question the first counts, as in MedicalAgentsBench."""
    seen: Counter[str] = Counter()
    found: dict[str, Said] = {}
    for one in said:
        if not (name := own_id(one.record)):
            raise one.record.error(f"no id in `{ID_COLUMNS[0]}` or `id`")
        seen[name] += 1
        if case := cases.get(repeated_id(name, seen[name])):
            found.setdefault(case, one)
    return found


def _respondent(
    who: Who, said: Sequence[Said], by_id: dict[str, Said], task: Task[Any], vouched: bool
) -> Respondent:
    """`vouched` says that another agent of the table has answered this very task, by its ids."""
    ids, count, warnings = [own_id(one.record) for one in said], len(task.case_ids), []
    numbered = len(by_id) < count and sorted(ids) == sorted(map(str, range(count)))
    answers = by_id
    if numbered:
        order = list(source_names(task))
        answers = {order[int(name)]: one for name, one in zip(ids, said, strict=True)}
        warnings.append(f"The ids 0 to {count - 1} were read as places in the task.")
    table, agreed = said[0].record.table, _references_agree(answers, task)
    if numbered and not (agreed or vouched):
        raise TaskError(
            f"{table}: the ids of {who.name} are 0 to {count - 1}, which {task.spec.id} does not "
            "have. If they are places, add the column `answer_idx`, by which that can be checked."
        )
    if 2 * len(answers) < count:
        raise TaskError(
            f"{table}: {who.name} answered {len(answers):,} of the {count:,} questions of "
            f"{task.spec.id}, whose ids are like {next(iter(source_names(task).values()))!r}. "
            f"{_SAME_TASK}"
        )
    if lacking := count - len(answers):
        warnings.append(f"The table lacks {lacking:,} of the answers, which count as wrong.")
    counted = {id(one) for one in answers.values()}
    used = {own_id(one.record) for one in answers.values()}
    if again := sum(own_id(one.record) in used and id(one) not in counted for one in said):
        warnings.append(f"{again:,} rows answer a question again. The first answer counts.")
    return Respondent(who, answers, tuple(warnings))


def _require_choices(respondent: Respondent, task: Task[Any]) -> None:
    """A column of remarks must not pass for a model that fails every question."""
    for case, said in respondent.answers.items():
        if said.text and meaning(read_question(task.public / case), said.text):
            return
    raise TaskError(
        f"{said.record.table}: nothing under {respondent.who.name!r} is an answer to its question. "
        "Remove that column, or those rows."
    )


def _references_agree(answers: Mapping[str, Said], task: Task[Any]) -> bool:
    """False if the table gives none. Raises TaskError for one that is not the task's."""
    given = {case: one for case, one in answers.items() if one.record.text("answer_idx")}
    for case, one in given.items():
        own = read_reference(task.private / case, read_question(task.public / case)).answer
        stated = one.record.text("answer_idx").upper()
        if stated.isalpha() and stated != own.upper():
            raise TaskError(
                f"{one.record.table}, {one.record.place}: its `answer_idx` is not that of the "
                f"question {case} of {task.spec.id}. Give the task that these answers are to."
            )
    return bool(given)
