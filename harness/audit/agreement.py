"""Read labels back, and compare each grader with them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from harness.audit.sample import ACTIONS_FILE, RUNS_FILE, AuditedRun
from harness.base.errors import UserError
from harness.base.settings import STAGES
from harness.records.result import Code, Result
from tracks.kit.text import read_table

Pair = tuple[str, str, Hashable, Hashable]
"""The grader, what was labelled, the person's label and the grader's."""


@dataclass(frozen=True)
class Agreement:
    grader: str
    what: str
    labels: int
    agreement: float
    kappa: float | None
    """Cohen's. None where both sides always gave the same one label."""


def measure_agreement(runs: Sequence[AuditedRun], folder: Path) -> list[Agreement]:
    results = {run.id: run.result for run in runs}
    pairs: list[Pair] = []
    if (folder / ACTIONS_FILE).exists():
        pairs += _action_pairs(folder / ACTIONS_FILE, results)
    if (folder / RUNS_FILE).exists():
        pairs += _run_pairs(folder / RUNS_FILE, results)
    if not pairs:
        raise UserError(f"{folder} has no labels in {ACTIONS_FILE} or {RUNS_FILE}. Fill them in.")
    groups = defaultdict(list)
    for grader, what, label, graded in pairs:
        groups[grader, what].append((label, graded))
    order = ("stage", "S3", *get_args(Code))
    keys = sorted(groups, key=lambda key: (key[0], order.index(key[1])))
    return [Agreement(*key, len(groups[key]), *_agreement(groups[key])) for key in keys]


def _agreement(pairs: Sequence[tuple[Hashable, Hashable]]) -> tuple[float, float | None]:
    observed = sum(a == b for a, b in pairs) / len(pairs)
    left, right = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    chance = sum(left[label] * right[label] for label in left) / len(pairs) ** 2
    return observed, None if chance == 1 else (observed - chance) / (1 - chance)


def _labelled(
    path: Path, key: Sequence[str], labels: Sequence[str], results: Mapping[str, Result]
) -> Iterator[tuple[str, dict[str, str], Result]]:
    """Each row that has a label: where it is, its cells in lower case, and its run's result."""
    seen = set()
    for row in read_table(path, (*key, *labels)):
        cells = {k: unicodedata.normalize("NFKC", v).lower() for k, v in row.cells.items()}
        where = f"{path}, line {row.line}"
        if not any(cells[label] for label in labels):
            continue
        if cells["run"] not in results:
            raise UserError(f"{where}: no run {cells['run']!r}. Give the RUNS that was sampled.")
        if (identity := tuple(cells[column] for column in key)) in seen:
            raise UserError(f"{where} labels the same item again. Keep one row.")
        seen.add(identity)
        yield where, cells, results[cells["run"]]


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _action_pairs(path: Path, results: Mapping[str, Result]) -> Iterator[Pair]:
    for where, cells, result in _labelled(path, ("run", "action"), ("stage",), results):
        if cells["stage"] not in STAGES:
            raise UserError(f"{where}: {cells['stage']!r} is no stage. Use {', '.join(STAGES)}.")
        number = _number(cells["action"])
        if number is None or number not in range(1, len(result.actions) + 1):
            raise UserError(f"{where}: the run has no action {cells['action']!r}. Restore it.")
        yield "evidence", "stage", cells["stage"], result.actions[int(number) - 1].stage


def _run_pairs(path: Path, results: Mapping[str, Result]) -> Iterator[Pair]:
    for where, cells, result in _labelled(path, ("run",), ("s3", "codes"), results):
        if cells["s3"]:
            yield from _level_pairs(where, cells["s3"], result)
        if cells["codes"]:
            yield from _code_pairs(where, cells["codes"], result)


def _level_pairs(where: str, text: str, result: Result) -> Iterator[Pair]:
    if (level := _number(text)) not in (0, 0.5, 1):
        raise UserError(f"{where}: {text!r} is no level of S3. Use 0, 0.5 or 1.")
    for grader, scores in (("evidence", result.scores), ("judge", result.judged)):
        if scores is not None and scores.s3 is not None:
            yield grader, "S3", level, scores.s3


def _code_pairs(where: str, text: str, result: Result) -> Iterator[Pair]:
    codes = set(re.findall(r"[^\s,;+/|]+", text.upper()))
    if codes != {"NONE"} and not codes <= set(get_args(Code)):
        raise UserError(f"{where}: {text!r} is not a list of codes. Use E1 to E5, or `none`.")
    fired = {error.code for error in result.errors}
    judged = {c.id: c.met for c in result.judged.criteria} if result.judged else {}
    for code in get_args(Code):
        yield "evidence", code, code in codes, code in fired
        if judged.get(code) is not None:
            yield "judge", code, code in codes, judged[code]
