"""Make a task of the cases that fewer than half of some agents solved."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import task_version
from harness.base.stored import load
from harness.records.folders import find_runs, load_result
from harness.records.record import RESULT_FILE, TASK_SCORE_FILE
from harness.records.result import Result
from tracks.catalog.prepare import source_names
from tracks.catalog.recorded import read_answers
from tracks.catalog.subset import write_subset
from tracks.core.base import TaskScore
from tracks.core.task import Curated, Task
from tracks.kit.questions.files import read_question, read_reference
from tracks.kit.questions.metrics import score_answer


@dataclass(frozen=True)
class Chooser:
    name: str
    model: str | None
    scores: Mapping[str, float]
    """By case, over its repeats. A case that has no score of its own is absent."""


@dataclass(frozen=True)
class Curation:
    task: Task[Any]
    ids: list[str]
    """Of the kept cases, as the download names them."""
    hard: int
    """Before the cap."""
    solved_by: dict[int, int]
    """For each number of agents, how many cases so many solved."""


def from_answers(task: Task[Any], tables: Sequence[Path]) -> tuple[list[Chooser], list[str]]:
    """The agents, and what the user should know of them."""
    respondents = read_answers(tables, task)
    scores: list[dict[str, float]] = [{} for _ in respondents]
    for case in task.cases():
        question = read_question(case.public)
        reference = read_reference(case.private, question)
        for own, respondent in zip(scores, respondents, strict=True):
            said = respondent.answers.get(case.id)
            own[case.id] = (
                score_answer(question, reference, (said and said.text) or None).score or 0.0
            )
    pairs = zip(respondents, scores, strict=True)
    notes = [f"{one.who.name}: {warning}" for one in respondents for warning in one.warnings]
    return [Chooser(one.who.name, one.who.model or None, own) for one, own in pairs], notes


def from_runs(task: Task[Any], runs: Path) -> tuple[list[Chooser], list[str]]:
    version, unused = task_version(task), Counter[str]()
    repeats: dict[tuple[str, str | None], list[TaskScore]] = defaultdict(list)
    for folder in find_runs(runs):
        result = load_result(folder) if (folder / RESULT_FILE).exists() else None
        if result is None or result.task != task.spec.id:
            continue
        if why := _why_unused(result, version, folder):
            unused[why] += 1
        else:
            repeats[result.name, result.model].append(load(folder / TASK_SCORE_FILE, TaskScore))
    notes = [f"Runs left out, since they {why}: {count:,}." for why, count in unused.items()]
    if not repeats:
        raise UserError(" ".join([f"{runs} holds no scored run of {task.spec.id}.", *notes]))
    if len({score.profile for own in repeats.values() for score in own}) > 1:
        raise UserError(f"The runs in {runs} were not scored alike. Run `medstage rescore`.")
    choosers = []
    for (name, model), own in repeats.items():
        known = {
            c: [s for one in own if (s := one.cases[c].score) is not None] for c in own[0].cases
        }
        choosers.append(Chooser(name, model, {c: fmean(s) for c, s in known.items() if s}))
        if missing := sum(c.status == "missing" for one in own for c in one.cases.values()):
            notes.append(f"{name}: {missing:,} outputs are missing, and count as not solved.")
    return choosers, notes


def _why_unused(result: Result, version: str, folder: Path) -> str | None:
    reasons = {
        "have no score": result.scores is None or not (folder / TASK_SCORE_FILE).exists(),
        "broke the rules": result.status == "violation",
        "had a probe, a later start or a parent": result.probe or result.start_at or result.parent,
        "are of another version of the task": result.task_version != version,
    }
    return next((why for why, applies in reasons.items() if applies), None)


def only(choosers: Sequence[Chooser], names: Collection[str]) -> list[Chooser]:
    """All of them, if no name is given."""
    known = {chooser.name.casefold() for chooser in choosers}
    wanted = {name.strip().casefold() for name in names}
    if unknown := wanted - known:
        offered = ", ".join(repr(chooser.name) for chooser in choosers)
        raise UserError(f"No agent is called {min(unknown)!r}. Choose from: {offered}.")
    return [chooser for chooser in choosers if chooser.name.casefold() in (wanted or known)]


def curate(
    task: Task[Any],
    choosers: Sequence[Chooser],
    out: Path,
    solved_at: float = 0.5,
    cap: int | None = None,
    seed: int = 0,
) -> Curation:
    # Where a case has no score, as when there is rightly nothing to find, nobody failed it.
    solvers = {
        case: sum(chooser.scores.get(case, 1.0) >= solved_at for chooser in choosers)
        for case in task.case_ids
    }
    hard = [case for case, count in solvers.items() if 2 * count < len(choosers)]
    if not hard:
        raise UserError(
            f"At least half of the {len(choosers)} agents solved each case of {task.spec.id}, so "
            "none is left. If its cases score between 0 and 1, raise --solved-at."
        )
    rng = Random(seed)
    kept = set(rng.sample(hard, min(cap or len(hard), len(hard))))
    spare = [case for case in task.case_ids if case not in kept]
    rng.shuffle(spare)
    # Those who chose the task that this one is cut from have chosen this one too.
    before = task.spec.curated
    agents = [*(before.agents if before else ()), *(chooser.name for chooser in choosers)]
    models = [*(before.models if before else ()), *(c.model for c in choosers if c.model)]
    record = Curated(
        source=task.spec.id,
        source_version=task_version(task),
        agents=tuple(dict.fromkeys(agents)),
        models=tuple(dict.fromkeys(models)),
        solved_at=solved_at,
        cap=cap,
        seed=seed,
    )
    new = write_subset(task, kept, spare, out, record)
    solved_by = dict(sorted(Counter(solvers.values()).items()))
    return Curation(new, list(source_names(new).values()), len(hard), solved_by)
