"""A run's page, which accounts for each of its numbers, and its script for the side-by-side."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from harness.base.errors import UserError
from harness.base.settings import STAGES, Stage
from harness.episode.history import shortened
from harness.records.events import Event, RunEnded
from harness.records.result import LITE_PASSES, Criterion, Result
from harness.report import timeline
from harness.report.folder import file_name, read_record, read_result
from harness.report.measures import HEADLINE, SCORE_OF, TITLES, describe, shown, stage_of
from harness.report.pages import Pages, run_page
from harness.report.rows import flags_of, nearest_turn
from harness.report.sharing import wordless
from harness.stages.grader import CRITERIA, WEIGHTS

_BESIDE_CHARACTERS = 1500


@dataclass(frozen=True)
class Tested:
    """A criterion as the page shows it."""

    criterion: Criterion
    question: str
    verdict: str
    turns: Sequence[int]
    """Its own, or else where the agent went on without it."""


@dataclass(frozen=True)
class StageAccount:
    stage: Stage
    score: float | None
    weight: float | None
    """Its share of Agentic, among the stages whose score is known."""
    turn: int | None
    tested: list[Tested]


def accounts(result: Result, criteria: Sequence[Criterion], scores: object) -> list[StageAccount]:
    """`criteria` and `scores` are the result's own, or its judge's."""
    values = {stage: getattr(scores, name, None) for stage, name in SCORE_OF.items()}
    whole = sum(WEIGHTS[stage] for stage, value in values.items() if value is not None)
    found = []
    for stage, value in values.items():
        tested = [_tested(result, one, stage) for one in criteria if stage_of(one.id) == stage]
        telling = sorted(tested, key=lambda one: one.criterion.met is not False)
        turn = next((one.turns[0] for one in telling if one.turns), None)
        weight = None if value is None else WEIGHTS[stage] / whole
        found.append(StageAccount(stage, value, weight, turn, tested))
    return found


def _tested(result: Result, criterion: Criterion, stage: Stage) -> Tested:
    question = CRITERIA.get(criterion.id, criterion.id).replace("`", "")
    if result.tier == "lite" and criterion.id in LITE_PASSES:
        return Tested(criterion, question, "not asked", ())
    verdict = {True: "met", False: "not met", None: "unknown"}[criterion.met]
    near = [] if criterion.met is None else [nearest_turn(result, stage)]
    return Tested(criterion, question, verdict, criterion.turns or list(filter(None, near)))


@cache
def _markdown() -> MarkdownIt:
    """An agent's plan may hold no markup, link or picture of its own."""
    return MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink"])


def write_run(pages: Pages, folder: Path, run: str, pool: int, agent: str) -> UserError | None:
    """Returns why the run's turns cannot be shown, if so. Its scores still stand."""
    result = read_result(folder)
    withheld, damage = pages.share or result.restricted, None
    events: Sequence[Event] = ()
    try:
        record = read_record(folder)
        withheld = withheld or record.task.restricted or record.shared
        events = () if record.shared else timeline.read_events(folder)
    except UserError as error:
        damage = UserError("") if withheld else error  # the reason can quote the trace
    result = wordless(result) if withheld else result
    about = {
        "run": run,
        "number": pool,
        "agent": agent,
        "result": result,
        "flags": flags_of(result),
        "withheld": withheld,
        "damaged": damage is not None,
        "traceback": next((e.traceback for e in events if isinstance(e, RunEnded)), None),
    }
    if result.direct:
        searched = [e.text for e in events if e.type == "message" and e.role == "search"]
        asked = {"questions": timeline.questions(folder, events), "searched": searched}
        pages.write(run_page(run), "answers.html", **about, **asked, shown=timeline.QUESTIONS_SHOWN)
        return damage
    plan, figure = (None, None) if withheld else timeline.plan(folder, events)
    cases, turns = timeline.cases(folder, withheld), timeline.turns(events, result)
    pictures = {str(place): case.picture for place, case in enumerate(cases.worst)}
    stages, judged = accounts(result, result.criteria, result.scores), result.judged
    pages.write(
        run_page(run),
        "run.html",
        **about,
        turns=turns,
        stages=stages,
        judged=judged and accounts(result, judged.criteria, judged),
        plan=plan and Markup(_markdown().render(plan)),
        cases=cases,
        pictures=_copied(pages, run, pictures | {"plan": figure}),
    )
    beside = json.dumps(_beside(run, agent, result, stages, turns, withheld))
    pages.out.write(f"runs/{file_name(run)}.js", f"addRun({beside});\n")
    return damage


def _copied(
    pages: Pages, run: str, found: Mapping[str, tuple[bytes, str] | None]
) -> dict[str, str]:
    """Into the report, which then stands without the run folders."""
    names = {}
    for key, picture in found.items():
        if picture:
            content, suffix = picture
            names[key] = f"pictures/{file_name(run)}-{key}{suffix}"
            pages.out.write(names[key], content)
    return names


def _beside(
    run: str,
    agent: str,
    result: Result,
    stages: Sequence[StageAccount],
    turns: Sequence[timeline.Turn],
    withheld: bool,
) -> dict[str, Any]:
    actions: dict[Stage, list[dict[str, Any]]] = {stage: [] for stage in STAGES}
    for action in (action for turn in turns for action in turn.actions):
        if (tag := action.tag) is not None:
            texts = {} if withheld else {"code": action.text, "output": action.output}
            short = {name: shortened(text, _BESIDE_CHARACTERS) for name, text in texts.items()}
            actions[tag.stage].append({"turn": tag.turn, "why": tag.why, **short})

    def faults(account: StageAccount) -> list[str]:
        errors = [(e.code, e.kind, e.why) for e in result.errors if e.stage == account.stage]
        unmet = [one.criterion for one in account.tested if one.verdict == "not met"]
        told = [*errors, *((None, one.id, one.why) for one in unmet)]
        return [f"{describe(code, kind)[0]}. {why}".strip() for code, kind, why in told]

    return {
        "page": file_name(run),
        "agent": agent,
        "about": f"{result.task}, {result.tier.title()}, {result.status.replace('_', ' ')}. {run}",
        "scores": {TITLES[name]: shown(getattr(result.scores, name)) for name in HEADLINE},
        "stages": {
            one.stage: {
                "title": TITLES[SCORE_OF[one.stage]],
                "score": shown(one.score),
                "faults": faults(one),
                "actions": actions[one.stage],
            }
            for one in stages
        },
    }
