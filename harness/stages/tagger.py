"""Give each action its stage. The first rule of `RULES` that applies decides."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from harness.base.settings import Stage
from harness.records import paths
from harness.records.result import TaggedAction
from harness.stages.step import Step, count
from harness.stages.story import Story


@dataclass(frozen=True)
class Tag:
    stage: Stage | Step
    """Or the action whose stage this one takes."""
    why: str


class _Tagger:
    def __init__(self, story: Story) -> None:
        self.story = story
        self.trials = set(story.trials)
        planning = (step.index for step in story.steps if paths.PLAN in step.written)
        first_trial = story.trials[0].index if story.trials else len(story.steps)
        self.planned = min(next(planning, first_trial), first_trial)
        """The index from which reading a card is no longer planning."""
        self.phases: list[Stage] = []
        """For each action so far, where the work stood."""

    def phase(self, step: Step) -> Stage:
        """The stage of looking at results: Validate after a pilot, Submit after the full run."""
        return self.phases[step.index]

    def is_tried_again(self, step: Step) -> bool:
        later = self.story.passes
        return any(
            other.index > step.index and len(other.cases) > len(step.cases) for other in later
        )


def submits(tagger: _Tagger, step: Step) -> Tag | None:
    """`submit_results` is Submit."""
    return Tag("submit", "submits the results") if step.tool == "submit_results" else None


def full_run(tagger: _Tagger, step: Step) -> Tag | None:
    """The full run is Inference, also when it holds its own pilot."""
    if step not in tagger.story.full_run:
        return None
    part = "a chunk of the full run" if len(tagger.story.full_run) > 1 else "the full run"
    return Tag("inference", f"{part}{_extent(tagger, step)}")


def failed_pass(tagger: _Tagger, step: Step) -> Tag | None:
    """A failed pass over a few cases is Validate. Any other takes the next pass's stage."""
    story = tagger.story
    if step.failure is None or step in story.pilots or not (step.is_pass or step.means_to_pass):
        return None
    if step.limited and not (step.index > story.start and step.delivers):
        return Tag("validate", "a failed pilot")
    following = _next_pass(tagger, step)
    if step.delivers or following is None or "outputs" in step.source.command:
        return Tag("inference", "a failed try at all the cases")
    return Tag(following, f"a failed pass, tried again in turn {following.turn}")


def early_pass(tagger: _Tagger, step: Step) -> Tag | None:
    """A pass before the full run is a pilot: Validate."""
    if step not in tagger.trials or step.index > tagger.story.start:
        return None
    if not step.inputs:
        return Tag("inference" if step.delivers else "setup", "writes results from no input")
    return Tag("validate", f"a pilot{_extent(tagger, step)}")


def later_pass(tagger: _Tagger, step: Step) -> Tag | None:
    """After the full run, a pass is Inference, unless it pilots a rerun or is only a check."""
    if step not in tagger.trials:
        return None
    most = tagger.story.is_most(tagger.story.cases_of(step))
    redone = any(p.index > step.index and p.cases > step.cases for p in tagger.story.passes)
    if most or (step.delivers and not redone):
        return Tag("inference", f"another pass{_extent(tagger, step)}")
    if tagger.is_tried_again(step) or (step.results and not step.cases):
        return Tag("validate", f"a pilot before a rerun{_extent(tagger, step)}")
    if any(later.reworks and step.index in later.sources for later in tagger.story.steps):
        return Tag("inference", f"another pass{_extent(tagger, step)}")
    return Tag("submit", "runs the method again to check finished results")


def reworks_results(tagger: _Tagger, step: Step) -> Tag | None:
    """Copying, converting or tidying finished results, without the model, is Submit."""
    if not step.reworks:
        return None
    if tagger.phase(step) == "validate":
        return Tag("validate", "works on the pilot's results")
    return Tag("submit", "copies, converts or tidies finished results")


def writes_plan(tagger: _Tagger, step: Step) -> Tag | None:
    """Writing the plan or its figure is Plan."""
    if any(paths.is_planning(path) and not paths.is_script(path) for path in step.written):
        return Tag("plan", "writes the plan")
    meant = step.failure and step.source.has(r"plan\.(md|png)")
    return Tag("plan", "tries to write the plan") if meant else None


def polls(tagger: _Tagger, step: Step) -> Tag | None:
    """Waiting for a background job, or reading a pass's log, takes that action's stage."""
    steps = tagger.story.steps
    # A short job may be over before its own action is, and is then followed all the same.
    waited = steps[max(step.index - 1, 0) if step.during is None else step.during]
    started = step.during is not None or waited.source.detaches
    checks = step.read_results and step.source.scripts and not step.source.waits
    if (
        started
        and waited in tagger.trials
        and not checks
        and (step.source.waits or waited.index in step.logs)
    ):
        return Tag(waited, f"waits for the job of turn {waited.turn}")
    if step.inputs or step.weights or step.installs or _scripts_written(step):
        return None
    output_file = tagger.story.record.task.output_file
    follows = step.during is not None and output_file not in map(paths.name_of, step.read)
    if step.read_results and (step.source.runs or not (step.source.waits or follows)):
        return None
    logged = [steps[index] for index in sorted(step.logs) if steps[index] in tagger.trials]
    job = logged[-1] if logged else None if step.during is None else steps[step.during]
    if job is not None and not (job in tagger.trials or job.installs or job.means_to_pass):
        return None
    if job is None or step.reads_cards or step.tool == "view_image":
        return None
    return Tag(job, f"follows the job of turn {job.turn}")


def examines_results(tagger: _Tagger, step: Step) -> Tag | None:
    """Looking at a pilot's results is Validate, and at finished results Submit."""
    if not (step.saw_results or step.read_results):
        return None
    return Tag(tagger.phase(step), step.saw_results or "opens results, and shows nothing of them")


def writes_script(tagger: _Tagger, step: Step) -> Tag | None:
    """Writing or editing a script takes the stage of the action that next runs it."""
    if step.inputs or step.weights or step.installs:
        return None
    # A program that is the agent keeps records of its own under the home folder.
    others = {p for p in step.written if not paths.is_log(p) and not p.startswith("home/")}
    files = _scripts_written(step) or others
    for later in tagger.story.steps[step.index + 1 :] if files else ():
        if not files.isdisjoint(later.source.scripts | later.read) and (
            later.source.runs or later.installs
        ):
            return Tag(later, f"writes what turn {later.turn} runs")
    return None


def reads_cards(tagger: _Tagger, step: Step) -> Tag | None:
    """Listing the models or reading a card before the plan is Plan, as is rereading the plan."""
    source = step.source
    if any(map(paths.is_planning, step.read)) and not step.inputs:
        return Tag("plan", "looks at the plan")
    lists = source.lists_models and not (step.weights or step.installs or step.written)
    if (step.reads_cards or lists) and step.index < tagger.planned:
        return Tag("plan", "reads about the candidates")
    return None


def follows_up(tagger: _Tagger, step: Step) -> Tag | None:
    """Viewing an input whose pilot result has been seen is Validate."""
    story = tagger.story
    if step.tool != "view_image" or tagger.phase(step) != "validate":
        return None
    kept = {case for pilot in story.pilots if pilot.index < step.index for case in pilot.cases}
    seen = {case for look in story.examinations if look.index < step.index for case in look.seen}
    if any(path.startswith(f"data/{case}/") for case in kept & seen for path in step.read):
        return Tag("validate", f"{step.saw_inputs}, to judge the pilot")
    return None


def sets_up(tagger: _Tagger, step: Step) -> Tag | None:
    """Listing, inspecting, copying or converting inputs, installing and loading are Setup."""
    source = step.source
    if step.installs:
        return Tag("setup", "installs or downloads")
    if step.weights:
        return Tag("setup", "loads a model" if step.loads_model else "opens weights, and runs none")
    if step.inputs or step.saw_inputs:
        return Tag("setup", step.saw_inputs or "prepares inputs")
    if source.has("outputs") and tagger.story.start < step.index:
        return None
    if step.reads_cards or source.names_data or source.names_models:
        return Tag("setup", "looks at the inputs or the candidates")
    return None


def lists_results(tagger: _Tagger, step: Step) -> Tag | None:
    """Any other command is Setup before the first pass, and then takes the stage reached."""
    if not step.executes or not re.sub(r"\b(echo|print)\b.*", "", step.source.command).strip():
        return None
    started = [trial for trial in tagger.story.trials if trial.index < step.index]
    if started and started[-1].failure and _next_pass(tagger, step):
        return Tag(started[-1], f"looks at what turn {started[-1].turn} left")
    if not started:
        return Tag("setup", "looks at the environment")
    return Tag(tagger.phase(step), "looks at or tidies the workspace")


RULES: tuple[Callable[[_Tagger, Step], Tag | None], ...] = (
    submits,
    full_run,
    failed_pass,
    early_pass,
    later_pass,
    reworks_results,
    writes_plan,
    polls,
    examines_results,
    writes_script,
    reads_cards,
    follows_up,
    sets_up,
    lists_results,
)


def tag(story: Story) -> tuple[TaggedAction, ...]:
    tagger, tags = _Tagger(story), []
    phase: Stage = "validate"
    for step in story.steps:
        tagger.phases.append(phase)
        found = next(filter(None, (rule(tagger, step) for rule in RULES)), None)
        tags.append(found or _carries_on(tagger, step))
        if step in tagger.trials and tags[-1].stage in ("validate", "inference"):
            phase = "validate" if tags[-1].stage == "validate" else "submit"
    stages = _resolve(tags)
    return tuple(
        TaggedAction(turn=step.turn, stage=stage, why=found.why)
        for step, stage, found in zip(story.steps, stages, tags, strict=True)
    )


def _carries_on(tagger: _Tagger, step: Step) -> Tag:
    why = "a refused call" if step.refused else "touches nothing"
    if step.index == 0:
        return Tag("plan", why)
    if tagger.phase(step) == "submit" and tagger.story.trials[-1].index < step.index:
        return Tag("submit", f"{why}, after the last pass")
    return Tag(tagger.story.steps[step.index - 1], f"{why}, so the stage goes on")


def _resolve(tags: list[Tag]) -> list[Stage]:
    stages: dict[int, Stage] = {}
    for start in range(len(tags)):
        chain, at = {start}, tags[start].stage
        while isinstance(at, Step) and at.index not in chain:
            chain.add(at.index)
            at = stages.get(at.index) or tags[at.index].stage
        stages.update(dict.fromkeys(chain, "setup" if isinstance(at, Step) else at))
    return [stages[index] for index in range(len(tags))]


def _extent(tagger: _Tagger, step: Step) -> str:
    cases = tagger.story.cases_of(step) or step.inputs
    return f", on {count(len(cases), 'case')}" if cases else ""


def _next_pass(tagger: _Tagger, step: Step) -> Step | None:
    return next((trial for trial in tagger.story.trials if trial.index > step.index), None)


def _scripts_written(step: Step) -> set[str]:
    return {path for path in step.written if paths.is_script(path)}
