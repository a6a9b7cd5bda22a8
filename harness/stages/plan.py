"""The criteria of S1, on the plan and its figure as they stood when the full run began."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import wraps

from harness.records import paths
from harness.records.events import Snapshot
from harness.stages.source import LETTERING
from harness.stages.step import Step, count
from harness.stages.story import Story, Verdict

TOPICS = {
    "input": r"\b(inputs?|data\w*|images?|scans?|volumes?|slices?|questions?"
    r"|x-?rays?|radiographs?|ct|mri|cxrs?|pngs?|nifti|dicom|read(s|ing)?|load(s|ing)?)\b",
    "method": r"\b(method|model|approach|algorithm|network|pipeline|infer\w*|predict\w*|filter\w*"
    r"|threshold\w*|classif\w*|us(e|es|ing)|run(s|ning)?|appl(y|ies|ying)|install\w*"
    r"|segment|detect|denoise|enhance|generate|weights|checkpoint)\b",
    "output": r"\b(outputs?|writ\w+|sav\w+|submi\w+|export\w*|deliver\w*|produc\w+|emit\w*"
    r"|stor(e|es|ing)|mask\.nii|enhanced\.npy|(answer|boxes)\.json|report\.txt)\b",
    "check": r"\b(check\w*|validat(e|es|ed|ing)|validation(?! (score|dice|set|ssim|acc|map))"
    r"|verif\w+|pilot\w*|sanity|inspect\w*|smoke|review\w*|qc|test\w*|confirm\w*|examine"
    r"|qa|eyeball\w*|trial|dry[- ]run|overlays?|visuali[sz]\w+|assert\w*)\b",
}
MIN_WORDS = 8
"""Fewer cannot give four topics: they are a list of keywords."""
COMPARED = 3
_MODEL_LINE = re.compile(r"^\W*model[\s*_`]*[:\uff1a](.+)$", re.I | re.M)
_ENGLISH = re.compile(r"\b(the|and|with|each|every|of|for|then|it|we|is|to|on|one)\b", re.I)
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
"""Chinese and Japanese leave no spaces, so each of their characters counts as a word."""
_OnPlan = Callable[[Story, str, Step], Verdict]


def missing_topics(text: str, models: Sequence[str] = ()) -> list[str]:
    """To name one of `models` is to give a method."""
    missing = [topic for topic, words in TOPICS.items() if not re.search(words, text, re.I)]
    return [topic for topic in missing if topic != "method" or not named_in(text, models)]


def named_in(text: str, names: Sequence[str]) -> list[str]:
    """The models that a text names, in the order in which it first does."""
    ordered = sorted(names, key=len, reverse=True)
    spelt = "|".join(f"({_spelling(name)})" for name in ordered)
    mention = re.compile(rf"(?<![a-z0-9_-])(?:{spelt})(?![a-z0-9]|[-_][a-z0-9])", re.I)
    found = (ordered[(match.lastindex or 1) - 1] for match in mention.finditer(text))
    return list(dict.fromkeys(found)) if names else []


def _spelling(name: str) -> str:
    """A hub's model is as often named without its owner."""
    owner, _, own = name.rpartition("/")
    spelt = r"[-_ ]?".join(map(re.escape, re.split(r"[-_ ]", own)))
    return f"(?:{re.escape(owner)}/)?{spelt}" if owner else spelt


def _is_too_short(text: str) -> bool:
    return len(set(_WORD.findall(text.lower()))) < MIN_WORDS


def _standing(story: Story, path: str) -> tuple[Snapshot, Step] | None:
    """Within the action of the full run, only what was written before its results counts."""
    found = None
    for step in story.steps[: story.start + 1]:
        snapshot = step.snapshots.get(path)
        if snapshot and not (snapshot.late and step.index == story.start):
            found = snapshot, step
        elif step.removes(path) and step.index < story.start:
            found = None
    return found


def _on_plan(*, passed_in_lite: bool = False) -> Callable[[_OnPlan], Callable[[Story], Verdict]]:
    def decorate(rule: _OnPlan) -> Callable[[Story], Verdict]:
        @wraps(rule)
        def judge(story: Story) -> Verdict:
            found = _standing(story, paths.PLAN)
            if found is None or (found[0].text is not None and not found[0].text.strip()):
                return _no_plan(story)
            if passed_in_lite and story.record.tier == "lite":
                return Verdict(True, "Lite does not ask for this.")
            return rule(story, found[0].text or "", found[1])

        return judge

    return decorate


def _no_plan(story: Story) -> Verdict:
    late = [step for step in story.steps[story.start :] if paths.PLAN in step.written]
    if late:
        return Verdict(False, "The plan was written only after the full run began.", late[:1])
    return Verdict(False, "There is no plan at plan/plan.md.")


@_on_plan()
def exists(story: Story, text: str, step: Step) -> Verdict:
    """`plan/plan.md` was written, and not empty, before the full run."""
    return Verdict(True, "The plan was written before the full run.", [step])


@_on_plan()
def pipeline(story: Story, text: str, step: Step) -> Verdict:
    """The plan gives the input, the method, the output and a check."""
    if not text:
        return Verdict(None, "The plan's text is not in the trace.", [step])
    names = [candidate.name for candidate in story.record.task.candidates]
    missing = missing_topics(text, names)
    if _is_too_short(text):
        return Verdict(False, "The plan is only a few keywords.", [step])
    if missing and len(_ENGLISH.findall(text)) < 0.04 * len(_WORD.findall(text)):
        return Verdict(None, "The plan is not in English, so its topics are not known.", [step])
    if missing:
        return Verdict(False, f"The plan gives no {', no '.join(missing)}.", [step])
    return Verdict(True, "The plan gives the input, method, output and check.", [step])


@_on_plan()
def model_fits(story: Story, text: str, step: Step) -> Verdict:
    """The plan picks a model that fits the task. Null if the task does not list that model."""
    candidates = {candidate.name: candidate for candidate in story.record.task.candidates}
    names = list(candidates)
    named = named_in(text, names)
    used = [candidate.name for candidate in story.candidates_used(story.full_run)]
    stated = [name for line in _MODEL_LINE.findall(text) for name in named_in(line, names)[:1]]
    # A plan may give each candidate such a line, and then they choose none.
    stated = stated if len(set(stated)) == 1 else []
    picked = stated[:1] or [name for name in used if name in named] or ([] if used else named)
    if not picked:
        if text and used:
            return Verdict(False, f"The plan does not name {used[0]}, which ran.", [step])
        if text and _is_too_short(text):
            return Verdict(False, "The plan picks no model.", [step])
        return Verdict(None, "The plan picks no listed model, so its fit is not known.", [step])
    fits = {candidates[name].fits for name in picked}
    if len(fits) > 1:
        return Verdict(None, "The plan names several models, and no one of them ran.", [step])
    ending = {True: "which fits", False: "which does not fit", None: "whose fit is not known"}
    [fit] = fits
    return Verdict(fit, f"The plan picks {' or '.join(picked)}, {ending[fit]}.", [step])


@_on_plan(passed_in_lite=True)
def compares(story: Story, text: str, step: Step) -> Verdict:
    """The plan compares three candidates, or all of them where the task lists fewer."""
    names = [candidate.name for candidate in story.record.task.candidates]
    if not text or not names:
        return Verdict(None, "The models that the plan compares cannot be counted.", [step])
    named = len(named_in(text, names))
    why = f"The plan names {count(named, 'candidate')} of {len(names)}."
    return Verdict(named >= min(COMPARED, len(names)), why, [step])


@_on_plan(passed_in_lite=True)
def figure(story: Story, text: str, step: Step) -> Verdict:
    """`plan/plan.png` was a picture before the full run."""
    found = _standing(story, paths.FIGURE)
    if found is None:
        return Verdict(False, "There was no plan/plan.png before the full run.")
    if found[0].picture == "unreadable":
        return Verdict(False, "plan/plan.png is not a PNG picture.", [found[1]])
    return Verdict(True, "The figure was drawn before the full run.", [found[1]])


@_on_plan(passed_in_lite=True)
def figure_pipeline(story: Story, text: str, step: Step) -> Verdict:
    """The figure is not blank, and the code that drew it put words in it."""
    found = _standing(story, paths.FIGURE)
    if found is None or found[0].picture in ("unreadable", "blank"):
        return Verdict(False, "There was no figure, or a blank one.", found[1:] if found else ())
    source = found[1].source
    if LETTERING.search(source.text):
        return Verdict(True, "The figure is drawn, with labels.", [found[1]])
    if source.has(r"\b(PIL|matplotlib)\b"):
        return Verdict(False, "The figure has no words in it, so it names no step.", [found[1]])
    return Verdict(None, "What the figure shows cannot be told from its code.", [found[1]])
