"""Work out each action's step: what it ran, what it made, and what it showed the model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.records import paths
from harness.records.record import TaskRecord
from harness.stages.actions import Action
from harness.stages.contents import Content, Contents, Opened
from harness.stages.failures import Failure, diagnose
from harness.stages.inferred import chosen_cases
from harness.stages.shown import Fact, Printed
from harness.stages.step import Step
from tracks.core.base import OutputCheck
from tracks.core.facts import Facts

_MAX_CASES = 32
"""Whose facts are looked for in one output."""


def read_steps(task: TaskRecord, actions: Sequence[Action]) -> list[Step]:
    reader = _Reader(task, actions)
    return [reader.step(action) for action in actions]


@dataclass(frozen=True)
class _Files:
    opened: Opened
    written: dict[str, Content]
    viewed: Content | None
    predicts: bool

    @property
    def results(self) -> list[str]:
        return [path for path, content in self.written.items() if content.kind == "result"]


class _Reader:
    """First learns what every file held, since a pilot's print is known by later results."""

    def __init__(self, task: TaskRecord, actions: Sequence[Action]) -> None:
        self._task, self._actions = task, actions
        self._contents = Contents(task, actions)
        self._case_of = self._contents.cases.of
        self._of_inputs: dict[str, dict[Fact, None]] = defaultdict(dict)
        self._of_results: dict[str, dict[Fact, None]] = defaultdict(dict)
        self._logged: dict[int, list[str]] = defaultdict(list)
        for action in actions:
            for path, facts in action.facts.items():
                if path.startswith("data/") or self._contents.is_valid(action, path):
                    self._note(path, facts, is_input=path.startswith("data/"))
        self._files = [self._take(action) for action in actions]
        self._methods = [
            action
            for action, files in zip(actions, self._files, strict=True)
            if files.results and files.opened.inputs and not files.predicts
        ]
        named = " ".join(path for action in actions for path in (*action.read, *action.written))
        self._names = set(re.findall(r"[^\W\d_]+", named.lower()))

    def step(self, action: Action) -> Step:
        files, call = self._files[action.index], action.call
        opened, results = files.opened, {path: self._case_of(path) for path in files.results}
        failure = diagnose(action, "\n".join(self._logged[action.index]), files.predicts)
        checks: dict[str, dict[str, OutputCheck]] = defaultdict(dict)
        for path, check in action.checks.items():
            if (case := results.get(path)) and check.status != "missing":
                checks[case][path] = check
        tries = self._tries_method(action)
        printed = self._printed(action)
        saw_results = self._saw_results(action, printed, failure, tries)
        return Step(
            index=action.index,
            turn=call.turn,
            tool=call.tool,
            own=not call.given,
            executes=action.executes,
            refused=action.refused,
            source=action.source,
            output=action.output,
            failure=failure,
            during=action.during,
            read=frozenset(filter(None, [*action.read, action.viewed])),
            written=frozenset(action.written),
            removed=action.observation.removed if action.observation else (),
            snapshots=action.snapshots,
            sources=_writers([*opened.files.values(), *filter(None, [files.viewed])]),
            logs=_writers(one for path, one in opened.files.items() if paths.is_log(path)),
            reads_cards=action.shows_card or _reads_model_text(action),
            installs=action.installed or action.source.installs or action.source.fetches,
            inputs=frozenset(opened.inputs),
            used_images=opened.image or any(files.written[path].image for path in results),
            weights=frozenset(opened.weights),
            runs_model=files.predicts,
            read_results=bool(opened.of("result")),
            results=results,
            cases=frozenset(filter(None, results.values())),
            delivers=any(path.startswith(paths.OUTPUTS) for path in results),
            checks=dict(checks),
            limited=0 < 2 * len(chosen_cases(action.source, self._task)) <= len(printed.cases),
            saw_inputs=self._saw_inputs(action, printed),
            saw_results=saw_results,
            seen=frozenset(self._seen(action, printed) if saw_results else ()),
            tries_method=tries,
        )

    def _take(self, action: Action) -> _Files:
        contents = self._contents
        opened = contents.opened(action)
        viewed = contents.at(action.viewed) if action.viewed else None
        predicts = self._predicts(action, opened)
        files = _Files(opened, contents.write(action, opened, predicts), viewed, predicts)
        for path, facts in action.facts.items():
            if (kind := contents.at(path).kind) in ("input", "result"):
                self._note(path, facts, is_input=kind == "input")
        if action.source.waits or not action.source.runs:
            for path, content in opened.files.items():
                if content.writer is not None and not paths.is_script(path):
                    self._logged[content.writer].append(action.output)
        return files

    def _note(self, path: str, facts: Facts, is_input: bool) -> None:
        if case := self._case_of(path):
            known = self._of_inputs if is_input else self._of_results
            known[case].update(dict.fromkeys(Fact(case, *fact) for fact in facts.items()))

    def _predicts(self, action: Action, opened: Opened) -> bool:
        """Whether a model ran on an input."""
        source = action.source
        if not opened.inputs:
            return False
        valid = any(self._contents.is_valid(action, p) for p in action.written - action.copies)
        if not opened.weights:
            # Weights in the image raise no event. A model that the agent wrote is no such thing.
            own = source.has(r"def \w*(predict|infer|forward|generate)|\.fit")
            return source.predicts and not own and not source.names_models and opened.image
        return (
            valid or source.may_predict or source.is_unknown or self._shows_answer(action, opened)
        )

    def _shows_answer(self, action: Action, opened: Opened) -> bool:
        """Whether it printed what one of its cases gave at any time, beyond chance."""
        facts, others = (self._facts(k, opened.inputs) for k in (self._of_results, self._of_inputs))
        printed = Printed(action.output, action.source.literal, self._contents.cases.cases, (), 0)
        return not action.shows_card and printed.rare_fact(facts, others)

    def _tries_method(self, action: Action) -> bool:
        """Whether it has half the steps of a later classical pass, or prints what that gives."""
        files, source = self._files[action.index], action.source
        if not (files.opened.image and source.runs) or files.results or files.opened.of("result"):
            return False
        later = [method.source for method in self._methods if method.index > action.index]
        own = source.filters | source.thresholds
        methods = (one.filters or one.thresholds for one in later)
        if any(2 * len(method & own) >= len(method) > 0 for method in methods):
            return True
        prepares = any(content.kind == "input" for content in files.written.values())
        return bool(later) and not prepares and self._shows_answer(action, files.opened)

    def _printed(self, action: Action) -> Printed:
        files = self._files[action.index]
        notes = files.opened.of("about results", "about inputs", "other").values()
        bundles = (one for p, one in files.opened.of("result").items() if not self._case_of(p))
        writers = sorted(_writers([*notes, *bundles]))
        authors = [action, *(self._actions[index] for index in writers)]
        total = len(self._contents.cases.cases)
        handled = len(self._cases(action))
        kinds = (action.read, action.written, files.results, files.opened.of("input"))
        results = [author.result for author in authors if author.result]
        untimed = any(result.background for result in results)  # a job outlives its action
        return Printed(
            output=action.output,
            code="\n".join(author.source.literal for author in authors),
            cases=self._contents.cases.cases,
            counts={*range(handled + 1), total, total - handled, *map(len, kinds)},
            seconds=0 if untimed else max((result.seconds for result in results), default=0),
        )

    def _cases(self, action: Action) -> set[str]:
        files = self._files[action.index]
        touched = [*files.opened.of("result", "about results").values()]
        touched += [files.written[path] for path in files.results]
        return files.opened.inputs.union(*{content.cases for content in touched})

    @staticmethod
    def _facts(known: Mapping[str, dict[Fact, None]], cases: Iterable[str]) -> list[Fact]:
        described = sorted(known.keys() & set(cases))[:_MAX_CASES]
        return [fact for case in described for fact in known[case]]

    def _saw_inputs(self, action: Action, printed: Printed) -> str | None:
        files = self._files[action.index]
        if files.viewed is not None:
            return f"viewed {action.viewed}" if files.viewed.image else None
        noted = files.opened.of("about inputs").values()
        cases = files.opened.inputs.union(*{content.cases for content in noted})
        if not cases:
            return None
        facts = self._facts(self._of_inputs, cases)
        sizes = [fact for fact in facts if fact.name.endswith("bytes")]
        content = [fact for fact in facts if fact.name != "grain" and fact not in sizes]
        if proof := printed.fact(content, sizes):
            return proof
        if (files.predicts or files.results) and facts:
            return None
        tested = "tested its inputs" if action.source.tests else None
        counted = replace(printed, counts=()).new_number(sizes)
        return counted or printed.new_word(sizes, self._names) or tested

    def _saw_results(
        self, action: Action, printed: Printed, failure: Failure | None, tries: bool
    ) -> str | None:
        files, source = self._files[action.index], action.source
        if files.viewed is not None:
            writer = files.viewed.writer
            tried = writer is not None and self._tries_method(self._actions[writer])
            made = tried or files.viewed.kind in ("result", "about results")
            return f"viewed {action.viewed}" if made else None
        earlier, cases = files.opened.of("result"), self._cases(action)
        again = [*earlier, *(path for path in files.results if path in action.read_back)]
        noted = files.opened.of("about results")
        if not (files.predicts or files.results or earlier or noted or tries):
            return None
        crashed = failure is not None and failure.kind != "assertion"
        if crashed and not (again or files.results):
            return None
        facts = self._facts(self._of_results, cases)
        telling = [fact for fact in facts if fact.tells]
        others = self._facts(self._of_inputs, cases) + [f for f in facts if not f.tells]
        if proof := printed.fact(telling, others):
            return proof
        # A card, an installer or a job's number prints things that are new and say nothing.
        launched = source.detaches and not again
        mixed = source.installs or launched or action.shows_card
        if not (mixed and not again) and (proof := printed.new_number(others)):
            return proof
        unrecorded = not telling or (files.predicts and not files.results)
        by_words = unrecorded and not (mixed or failure)
        if by_words and (proof := printed.new_word(others, self._names)):
            return proof
        return self._tested(action, again) if not crashed else None

    def _seen(self, action: Action, printed: Printed) -> set[str]:
        """All that it read back. Of a pass's own, those that it told of, or summed up together."""
        files = self._files[action.index]
        if files.viewed is not None:
            return set(files.viewed.cases)
        results = files.opened.of("result")
        again = [*results, *(path for path in files.results if path in action.read_back)]
        opened = set(filter(None, map(self._case_of, again)))
        handled = self._cases(action)
        return opened | (printed.cases_told() & handled) or handled

    def _tested(self, action: Action, again: list[str]) -> str | None:
        """A check that passes prints nothing of what it checked."""
        files, source = self._files[action.index], action.source
        judges = source.tests or source.is_unknown
        if not files.results:
            judges = judges or source.has(r"load\w*\(|\bif\b|\bjq\b")
        elif files.predicts or files.opened.inputs:  # what a pass reads back, it may only convert
            copies = source.has(r"\b(cp|rsync|shutil)\b")
            final = paths.OUTPUTS if copies else ""
            again = [p for p in again if p.startswith(final) and self._contents.is_valid(action, p)]
        if again and source.runs and judges:
            return f"read {again[0].partition('/')[2]} back and tested it"
        if files.predicts or files.results:
            return next((f"asserted {test}" for test in source.assertions), None)
        return None


def _reads_model_text(action: Action) -> bool:
    """Whether it opened a card, or looked at a model's code without running it."""
    code = any(path.startswith("models/") and paths.is_script(path) for path in action.read)
    cards = any(paths.is_card(path) and not paths.is_planning(path) for path in action.read)
    return cards or (code and not action.source.runs)


def _writers(contents: Iterable[Content]) -> frozenset[int]:
    return frozenset(content.writer for content in contents if content.writer is not None)
