"""What each file of a run holds at a given moment, and which action wrote it."""

from __future__ import annotations

from dataclasses import dataclass

from harness.record import TaskRecord
from harness.stages import paths
from harness.stages.flow import patterns
from harness.stages.flow.effects import CARD, INPUT, MODEL, RESULT, STRANGE, Tags

MAX_UNRELATED = 2_000
"""Kinds of file that hold nothing of the task, as in a clone. Past this, the oldest are dropped."""


@dataclass(frozen=True)
class Entry:
    example: str
    tags: Tags
    writer: int | None = None
    """The index of the action."""
    is_result: bool = False
    """False for a log, a summary or a picture, even one made of results."""


class Ledger:
    def __init__(self, task: TaskRecord) -> None:
        self.cases = paths.CaseIndex(task.cases)
        self.scripts: dict[str, str] = {}
        self.just_written: set[str] = set()
        self.just_kept: set[str] = set()
        """The paths that the latest action has a snapshot of."""
        self._entries: dict[str, Entry] = {}
        self._unrelated: dict[str, None] = {}
        self._wild: set[str] = set()
        """The shapes that stand for many files."""
        self._folders: set[str] = set()
        self._declared = frozenset(
            f"models/{path}"
            for candidate in task.candidates
            for path in _weights(candidate.weights)
        )
        self._listed = {c.name.partition("/")[0] for c in task.candidates if c.weights}
        for path in sorted(self._declared):
            self.note(path, Entry(path, frozenset({MODEL})))

    def shape(self, path: str) -> str:
        """The same for the like files of every case."""
        case = self.cases.of(path)
        return path.replace(case, "?") if case else path

    def note(self, path: str, entry: Entry) -> None:
        shape = self.shape(path).replace("*", "?")
        self._entries.pop(shape, None)
        self._entries[shape] = entry
        self._folders.update(_folders_of(shape))
        if "?" in shape:
            self._wild.add(shape)
        self._unrelated.pop(shape, None)
        if not (entry.tags or entry.is_result):
            self._unrelated[shape] = None
        if len(self._unrelated) > MAX_UNRELATED:
            oldest = next(iter(self._unrelated))
            del self._entries[oldest], self._unrelated[oldest]
            self._wild.discard(oldest)

    def at(self, path: str) -> Entry | None:
        return self._entries.get(self.shape(path))

    def matching(self, pattern: str) -> list[Entry]:
        if exact := self._entries.get(self.shape(pattern).replace("*", "?")):
            return [exact]
        if patterns.is_vague(pattern):
            return []
        shaped = self.shape(pattern)
        if "*" not in shaped and "?" not in shaped and shaped not in self._folders:
            # One plain file, of which an action may read thousands: spare it the whole search.
            near = sorted({*self._wild, *(self._entries.keys() & _folders_of(shaped))})
            return [self._entries[shape] for shape in near if patterns.overlap(shaped, shape)]
        return [
            entry
            for shape, entry in self._entries.items()
            if patterns.overlap(shaped, shape) or patterns.matches(pattern, entry.example)
        ]

    def script(self, path: str, spelt: str | None) -> str | None:
        if spelt is not None and path not in self.just_kept:
            return spelt
        return self.scripts.get(path)

    def content(self, pattern: str) -> Tags:
        root = pattern.partition("/")[0]
        if root == "data":
            return frozenset({INPUT})
        if root in ("models", "cache"):
            return frozenset({MODEL if self._holds_weights(pattern) else CARD})
        if paths.is_script(pattern) or paths.is_card(pattern) or paths.is_planning(pattern):
            return frozenset()
        if entries := self.matching(pattern):
            return frozenset().union(*(entry.tags for entry in entries))
        if paths.looks_like_weights(pattern) and not self.cases.of(pattern):
            return frozenset({MODEL})
        if pattern.startswith(paths.OUTPUTS) and self.has_results:
            return frozenset({RESULT})
        return frozenset({STRANGE} if "?" in pattern or pattern.startswith("/") else ())

    def was_written(self, pattern: str) -> bool:
        shaped = self.shape(pattern)
        return any(patterns.overlap(shaped, shape) for shape in self.just_written)

    @property
    def has_results(self) -> bool:
        return any(entry.is_result for entry in self._entries.values())

    def _holds_weights(self, pattern: str) -> bool:
        if paths.is_card(pattern) or paths.is_script(pattern) or pattern.endswith(".pyc"):
            return False
        if pattern in self._declared or not paths.suffix_of(pattern):
            return True
        if (pattern + "/").split("/")[1] in self._listed:
            return any(patterns.matches(pattern, path) for path in self._declared)
        return paths.looks_like_weights(pattern) or any(
            patterns.matches(pattern, path) for path in self._declared
        )


def _folders_of(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def _weights(files: tuple[str, ...]) -> list[str]:
    """Where a task declares a model's whole folder, its code and settings are no weights."""
    likely = [path for path in files if paths.looks_like_weights(path)]
    return likely or [path for path in files if not paths.is_script(path)]
