"""Ask the judge each question of the rubric, and add its verdicts up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from harness.base.settings import STAGES, Gate, ModelSettings, ungated
from harness.judge.asking import Asker
from harness.judge.dossier import Dossier, build_dossier
from harness.judge.questions import CRITERIA, ERRORS, NEEDS, Refused
from harness.models.checks import JUDGE_ROLE
from harness.models.client import Model
from harness.observe.viewing import as_png, data_url, read_within
from harness.records.events import ToolCall
from harness.records.folders import load_record
from harness.records.result import (
    LITE_PASSES,
    Criterion,
    Judgement,
    Result,
    RunError,
    Spending,
    spending,
)
from harness.stages.derive import events_of
from tracks.core.errors import InvalidOutput

NOT_JUDGED = "not judged: "
_MAX_CHARACTERS = 150_000
_CHARACTERS_PER_TOKEN = 2  # cautious: code and numbers take more tokens than prose
_RESERVED_TOKENS = 1_500
_MAX_WHY = 500


def judge_run(
    run_dir: Path, result: Result, settings: ModelSettings, gate: Gate = ungated
) -> Judgement:
    """Never raises for a judge that fails: what it could not judge is None."""
    task, events = load_record(run_dir).task, events_of(run_dir)
    judge = Model(
        settings, JUDGE_ROLE, endpoints=task.endpoints if task.restricted else None, gate=gate
    )
    model, facts = judge.profile.model, judge.profile
    own = [
        e for e in events if isinstance(e, ToolCall) and e.tool == "execute_code" and not e.given
    ]
    given = STAGES.index(result.start_at or "plan")
    if not own or result.status == "violation":
        s1, s2, s3 = (None if stage < given else 0.0 for stage in range(3))
        return Judgement(model=model, s1=s1, s2=s2, s3=s3, usage=Spending(cost_usd=0.0))
    room = ((facts.context_window or _MAX_CHARACTERS) - _RESERVED_TOKENS) * _CHARACTERS_PER_TOKEN
    dossier = build_dossier(events, min(room, _MAX_CHARACTERS))
    ids = [*(id_ for id_ in CRITERIA if int(id_[1]) > given), *ERRORS]
    if dossier is None:
        why = NOT_JUDGED + "the turns do not fit the judge's context, even condensed"
        unjudged = tuple(Criterion(id=id_, met=None, why=why) for id_ in ids)
        return Judgement(model=model, criteria=unjudged, usage=Spending(cost_usd=0.0))
    asker = Asker(run_dir, judge, dossier)
    found: dict[str, Criterion] = {}
    for id_ in ids:
        found[id_] = _settled(id_, found, result, dossier, facts.vision) or _ask(
            asker, id_, run_dir, dossier
        )
    return Judgement(
        model=model,
        s1=_mean(found, "s1."),
        s2=_mean(found, "s2."),
        s3=_validate_level(found),
        criteria=tuple(found.values()),
        errors=tuple(
            RunError(
                code=code, kind="judged", stage=stage, turns=found[code].turns, why=found[code].why
            )
            for code, (stage, _) in ERRORS.items()
            if found[code].met
        ),
        agreement=_agreement(list(found.values()), result),
        usage=spending(asker.replies),
    )


def _settled(
    id_: str, found: Mapping[str, Criterion], result: Result, dossier: Dossier, vision: bool
) -> Criterion | None:
    """The criteria that need no call."""
    if result.tier == "lite" and id_ in LITE_PASSES:
        return Criterion(id=id_, met=True, why="Lite does not ask for it")
    if id_ in NEEDS and found[NEEDS[id_]].met is False:
        return Criterion(id=id_, met=False, why=f"it needs {NEEDS[id_]}")
    if id_ == "s1.figure_pipeline" and not (vision and dossier.figure):
        return Criterion(id=id_, met=None, why="the judge cannot see the figure")
    return None


def _ask(asker: Asker, id_: str, run_dir: Path, dossier: Dossier) -> Criterion:
    questions = CRITERIA | {str(code): question for code, (_, question) in ERRORS.items()}
    try:
        image = None
        if id_ == "s1.figure_pipeline":
            if not (run_dir / (dossier.figure or "")).is_file():
                raise Refused("the figure's copy is gone")
            image = data_url(as_png(read_within(run_dir, dossier.figure or ""))[0])
        verdict = asker.ask(id_, questions[id_], image)
    except InvalidOutput as error:
        return Criterion(id=id_, met=False, why=f"the figure cannot be shown: {error}")
    except Refused as refusal:
        return Criterion(id=id_, met=None, why=f"{NOT_JUDGED}{refusal}"[:_MAX_WHY])
    turns = tuple(sorted(set(verdict.turns)))
    return Criterion(id=id_, met=verdict.answer, turns=turns, why=verdict.why[:_MAX_WHY])


def _stage(found: Mapping[str, Criterion], prefix: str) -> list[Criterion]:
    """Empty where the judge failed on any of them: a mean of the rest would be another score."""
    criteria = [criterion for id_, criterion in found.items() if id_.startswith(prefix)]
    failed = any(c.met is None and c.why.startswith(NOT_JUDGED) for c in criteria)
    return [] if failed else criteria


def _mean(found: Mapping[str, Criterion], prefix: str) -> float | None:
    known = [criterion.met for criterion in _stage(found, prefix) if criterion.met is not None]
    if known and prefix == "s1." and not found["s1.exists"].met:
        return 0.0
    return fmean(known) if known else None


def _validate_level(found: Mapping[str, Criterion]) -> float | None:
    met = {criterion.id for criterion in _stage(found, "s3.") if criterion.met}
    if not _stage(found, "s3."):
        return None
    return 1.0 if {"s3.pilot", "s3.examined"} <= met else 0.5 if met else 0.0


def _agreement(judged: Sequence[Criterion], result: Result) -> float | None:
    codes = {error.code for error in result.errors}
    evidence = {c.id: c.met for c in result.criteria} | {code: code in codes for code in ERRORS}
    free = LITE_PASSES if result.tier == "lite" else ()
    both = [c for c in judged if c.id not in free and None not in (c.met, evidence.get(c.id))]
    return fmean(c.met == evidence[c.id] for c in both) if both else None
