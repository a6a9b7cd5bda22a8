"""What each file of a run holds: an input, weights or a result. That follows from who made it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.records import paths
from harness.records.record import TaskRecord
from harness.stages.actions import Action
from harness.stages.inferred import STAND_INS
from harness.stages.source import LETTERING
from tracks.core.facts import GRAIN, Facts

Kind = Literal["input", "weights", "result", "about inputs", "about results", "other"]
"""What is `about` something is a log, a summary or a picture that was made of it."""

SAME_GRAIN = 0.05
"""An array whose grain is within this share of its input's is that input, converted."""
_STATE = (".pkl", ".pickle", ".joblib", ".pt", ".npz")
"""One such file can carry a model, inputs and results from one action to the next."""


@dataclass(frozen=True)
class Content:
    kind: Kind
    cases: frozenset[str] = frozenset()
    writer: int | None = None
    weights: frozenset[str] = frozenset()
    """The weights that went into it."""
    image: bool = False
    """Whether an image went into it, and not only text."""


@dataclass
class Opened:
    """What one action read."""

    files: dict[str, Content] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    """Their cases."""
    image: bool = False

    def of(self, *kinds: Kind) -> dict[str, Content]:
        return {path: content for path, content in self.files.items() if content.kind in kinds}


class Contents:
    """Take each action in turn: `opened`, then `write`."""

    def __init__(self, task: TaskRecord, actions: Sequence[Action]) -> None:
        self.cases = paths.CaseIndex(task.cases or STAND_INS)
        self._output_file = task.output_file
        self._in_words = task.track in ("vqa", "report")
        self._files: dict[str, Content] = {}
        self._listed = tuple(f"models/{c.name}/" for c in task.candidates if c.weights)
        self._declared = {f"models/{p}" for c in task.candidates for p in _weights(c.weights)}
        self._grains: dict[str | None, list[float]] = defaultdict(list)
        self._readers: dict[tuple[str, int], list[Action]] = defaultdict(list)
        self._loaders: set[int] = set()
        writers: dict[str, int] = {}
        worked: set[str] = set()
        for action in actions:
            if any(map(self._are_weights, action.read - worked)):
                self._loaders.add(action.index)
            if any(path.startswith("data/") or path in worked for path in action.read):
                worked |= {
                    p for p in action.written if self.cases.of(p) or not _is_brought(action, p)
                }
            for path in action.read & writers.keys():
                self._readers[path, writers[path]].append(action)
            writers.update(dict.fromkeys(action.written, action.index))
            for path, facts in action.facts.items():
                if path.startswith("data/") and (grain := _grain(facts)):
                    self._grains[self.cases.of(path)].append(grain)
        self._makers = {a.index for a in actions if any(self.is_valid(a, p) for p in a.written)}
        self._methods = {path for index in self._makers for path in actions[index].source.scripts}
        self._askers = {a.index for a in actions if any(p.startswith("data/") for p in a.read)}

    def at(self, path: str) -> Content:
        if path in self._files:
            return self._files[path]
        if path.startswith("data/"):
            image = paths.suffix_of(path) not in (".json", ".txt")
            return Content("input", self._cases_of([path]), image=image)
        if self._are_weights(path):
            return Content("weights", weights=frozenset({path}))
        return Content("other")

    def opened(self, action: Action) -> Opened:
        found = Opened({path: self.at(path) for path in sorted(action.read)})
        for path, content in found.files.items():
            carried = action.source.predicts and path.endswith(_STATE)
            if content.kind == "weights" or carried:
                found.weights |= content.weights
            if content.kind == "input" or (carried and content.kind != "weights"):
                found.inputs |= content.cases
                found.image |= content.image
        if found.inputs and action.source.may_predict:  # it may fetch its weights on first use
            found.weights |= {p for p in action.written if self._is_obtained(action, p, found)}
        return found

    def write(self, action: Action, opened: Opened, predicts: bool) -> dict[str, Content]:
        sources = opened.of("result", "about results").values()
        cases = frozenset(opened.inputs).union(*{source.cases for source in sources})
        image = opened.image or any(source.image for source in sources)
        made = {p: self._kind(action, p, opened, predicts) for p in sorted(action.written)}
        about: Kind = "about inputs" if opened.inputs else "other"
        if predicts or sources or "result" in made.values():
            about = "about results"
        weights, written = frozenset(opened.weights), {}
        for path, kind in made.items():
            origin = weights or frozenset({path} if kind == "weights" else ())
            own = self._cases_of([path]) or cases
            if kind is None and opened.inputs and self._cannot_show_results(action, path):
                kind = "about inputs"
            written[path] = Content(kind or about, own, action.index, origin, image)
        self._files.update(written)
        return written

    def is_valid(self, action: Action, path: str) -> bool:
        if action.observation is None:
            return self.cases.of(path) is not None
        return path in action.checks and action.checks[path].status == "ok"

    def _cannot_show_results(self, action: Action, path: str) -> bool:
        """Where a result is words, a picture holds one only if words were drawn on it."""
        lettered = LETTERING.search(action.source.text)
        return self._in_words and paths.is_picture(path) and not lettered

    def _kind(self, action: Action, path: str, opened: Opened, predicts: bool) -> Kind | None:
        """None for a file that only tells about what the action read."""
        case = self.cases.of(path)
        if paths.is_script(path) or paths.is_planning(path) or paths.is_card(path):
            return "other"
        if case is None and self._is_obtained(action, path, opened):
            return "weights"
        if case is None and (paths.in_library(path) or path.startswith("home/.")):
            return "other"
        if paths.is_log(path):
            return None
        has_source = bool(opened.inputs or opened.of("result"))
        if case and path.startswith(paths.OUTPUTS):
            named = paths.name_of(path) == self._output_file or self.is_valid(action, path)
            beside = paths.is_picture(path) and (
                action.index in self._makers or opened.of("result")
            )
            if named or (has_source and not beside):
                return "result"
        if path in action.copies:
            return "input"
        if case and not has_source:  # typed by the agent
            return "result" if self.is_valid(action, path) else "other"
        return self._derived(action, path, opened, predicts) if has_source else None

    def _derived(self, action: Action, path: str, opened: Opened, predicts: bool) -> Kind | None:
        """Of a file made of inputs or results: by what it is like, and what became of it."""
        case, readers = self.cases.of(path), self._readers.get((path, action.index), [])
        fed = any(r.index in self._loaders or r.source.predicts for r in readers)
        finishers = [r for r in readers if r.index in self._makers and not r.source.predicts]
        if predicts or not opened.inputs or opened.of("result"):
            kept = predicts and bool(paths.suffix_of(path)) and not paths.is_picture(path)
            return "result" if self.is_valid(action, path) or finishers or kept else None
        if fed and (case or paths.suffix_of(path) not in (".json", ".txt", ".csv")):
            return "input"
        if case is None:
            if action.index in self._makers and path.endswith((*_STATE, ".npy")):
                return "result"
            is_method = action.source.filters or action.source.scripts & self._methods
            if is_method and paths.suffix_of(path) == paths.suffix_of(self._output_file):
                return "result" if len(opened.inputs) == 1 else None
            alone = [r for r in finishers if r.index not in self._askers]
            if paths.suffix_of(path) in (*_STATE, ".npy"):
                return "result" if alone and not any(r.source.filters for r in alone) else "input"
            return "result" if alone else None
        raw = self._is_like_input(action, path, case) or any(r.source.filters for r in finishers)
        if raw and (finishers or not (self.is_valid(action, path) and action.source.filters)):
            return "input"
        return "result" if self.is_valid(action, path) or finishers else None

    def _is_like_input(self, action: Action, path: str, case: str) -> bool:
        """Only some files have facts; one that has none is as its like in another case."""
        for other, facts in action.facts.items():
            of = self.cases.of(other)
            grain, known = _grain(facts), self._grains.get(of)
            if of and grain and known and other.replace(of, case) == path:
                return any(abs(grain / given - 1) < SAME_GRAIN for given in known)
        return False

    def _is_obtained(self, action: Action, path: str, opened: Opened) -> bool:
        """Weights that came from elsewhere, and were not made up by the code."""
        if self.cases.of(path):
            return False
        if opened.inputs:
            return _is_brought(action, path)
        if not paths.looks_like_weights(path):
            return any(paths.name_of(path) == paths.name_of(one) for one in opened.weights)
        if opened.of("result"):
            return False
        brought = action.source.fetches or action.source.installs or not action.source.runs
        return brought or bool(action.read) or path.startswith("home/")

    def _are_weights(self, path: str) -> bool:
        if path in self._declared or paths.name_of(path) == paths.SOME_WEIGHTS:
            return True
        if path.startswith(self._listed) or path.startswith("data/") or self.cases.of(path):
            return False
        return paths.looks_like_weights(path)

    def _cases_of(self, files: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(None, map(self.cases.of, files)))


def _is_brought(action: Action, path: str) -> bool:
    """Whether these are weights that the action downloaded, unpacked or copied."""
    taken = action.source.fetches or path.startswith("home/")
    name = paths.name_of(path)
    copied = (paths.name_of(one) == name for one in action.read if one.startswith(paths.READ_ONLY))
    return paths.looks_like_weights(path) and (taken or any(copied))


def _grain(facts: Facts) -> float | None:
    grain = facts.get(GRAIN)
    return None if isinstance(grain, str) else grain


def _weights(files: tuple[str, ...]) -> list[str]:
    """Where a task declares a model's whole folder, its code and settings are no weights."""
    likely = [path for path in files if paths.looks_like_weights(path)]
    return likely or [path for path in files if not paths.is_script(path)]
