"""A trace as its actions, each with the files that it, or its background job, opened and wrote."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness.records import paths
from harness.records.events import Event, Observation, Observed, Snapshot, ToolCall, ToolResult
from harness.records.record import TaskRecord
from harness.stages import inferred
from harness.stages.source import Source, locate, source_of, split
from tracks.core.base import OutputCheck
from tracks.core.facts import Facts


@dataclass(eq=False)
class Action:
    index: int
    call: ToolCall
    result: ToolResult | None = None
    observation: Observation | None = None
    source: Source = field(default_factory=Source)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    read_back: set[str] = field(default_factory=set)
    copies: set[str] = field(default_factory=set)
    checks: dict[str, OutputCheck] = field(default_factory=dict)
    facts: dict[str, Facts] = field(default_factory=dict)
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    installed: bool = False
    during: int | None = None
    """The action whose background job was at work meanwhile."""

    @property
    def executes(self) -> bool:
        """Whether code was sent to the sandbox. A refused call sends none."""
        return self.call.tool == "execute_code" and not self.refused and bool(self.code.strip())

    @property
    def refused(self) -> bool:
        return self.result is not None and self.result.error is not None

    @property
    def watched(self) -> bool:
        return self.observation is not None and self.observation.evidence == "events"

    @property
    def code(self) -> str:
        return str(self.call.arguments.get("code") or "")

    @property
    def output(self) -> str:
        return f"{self.result.stdout}\n{self.result.stderr}".strip() if self.result else ""

    @property
    def shows_card(self) -> bool:
        """Whether it printed a model's card, be it from a file, an archive or a package."""
        opened = (p for p in (*self.read, *self.read_back) if not paths.is_planning(p))
        named = self.source.has(r"(?<!plan)\.md\b|README") or any(map(paths.is_card, opened))
        return named and bool(re.search(r"(?m)^(#|```)|(?<!plan)\.md:", self.output))

    @property
    def viewed(self) -> str | None:
        if self.call.tool == "view_image" and not self.refused:
            return locate(str(self.call.arguments.get("path", "")))
        # An outside program reads the file to show it.
        only_looks = not (self.source.runs or self.written) and len(self.read) == 1
        return next(filter(paths.is_picture, self.read), None) if only_looks else None


def read_actions(task: TaskRecord, events: Sequence[Event]) -> list[Action]:
    actions, afterwards = gather(events)
    scripts: dict[str, str] = {}
    known: set[str] = set()
    jobs: list[Action] = []
    guesser = inferred.Guesser(task)
    for action in actions:
        seen, busy = action.observation, action.result.busy if action.result else None
        at_work = [job for job in jobs if busy is None or job.call.action in busy]
        job = max(reversed(at_work), key=_may_be_pass, default=None)
        ended = job and action.executes and action.result and not action.result.background
        idle = ended and busy is not None and not (action.source.waits or (seen and seen.written))
        action.during = job.index if job and not idle else None
        action.snapshots = {one.path: one for one in seen.snapshots} if seen else {}
        if action.executes:
            _read_source(action, scripts, shared=job is not None)
        if seen is not None:
            _share(seen, action, job)
            action.read |= _moved(seen, known, action.written)
        if action.executes and not action.watched:
            _infer(action, guesser, known)
        known |= action.written | (job.written if job else set())
        jobs = list(_still_alive(jobs, action))
    last = jobs or [action for action in actions if action.executes] or actions
    for seen in afterwards if last else ():
        _share(seen, last[-1], None)
    return actions


def gather(events: Sequence[Event]) -> tuple[list[Action], list[Observation]]:
    """The actions, and what was observed after the last of them."""
    actions: list[Action] = []
    numbered: dict[int | None, Action] = {}
    afterwards = []
    for event in events:
        if isinstance(event, ToolCall):
            actions.append(Action(len(actions), event))
            numbered[event.action] = actions[-1]
        elif isinstance(event, ToolResult) and event.action in numbered:
            numbered[event.action].result = event
        elif isinstance(event, Observed):
            action = numbered.get(event.action)
            if action is None or action.observation is not None:
                afterwards.append(event.observation)
            else:
                action.observation = event.observation
    return actions, afterwards


def _read_source(action: Action, scripts: dict[str, str], shared: bool) -> None:
    """Also brings `scripts` up to date."""
    language, seen = str(action.call.arguments.get("language")), action.observation
    command, typed = split(language, action.code)
    for path, text, added in typed:
        if paths.is_script(path) or (seen is None and path == paths.PLAN):
            scripts[path] = scripts.get(path, "") * added + text
        if seen is None and "$" not in path:
            action.written.add(path)
            action.snapshots[path] = Snapshot(path=path, sha256="", text=scripts.get(path))
    scripts.update(
        (path, one.text)
        for path, one in action.snapshots.items()
        if one.text and path != paths.PLAN
    )
    opened = (*seen.read, *seen.read_back) if seen and not shared else ()
    action.source = source_of(language, command, scripts, filter(paths.is_script, opened))


def _infer(action: Action, guesser: inferred.Guesser, known: set[str]) -> None:
    seen = None if action.observation is None else action.written
    guess = guesser.guess(action.source, action.output, known, seen)
    action.read |= guess.read
    action.written |= guess.written
    action.read_back |= guess.read_back
    for path in {paths.PLAN, paths.FIGURE} & guess.written - action.snapshots.keys():
        action.snapshots[path] = Snapshot(path=path, sha256="")


def _may_be_pass(action: Action) -> bool:
    source = action.source
    return source.predicts or (source.runs and source.names_data) or bool(action.read)


def _share(seen: Observation, action: Action, job: Action | None) -> None:
    """While a job is at work, what the action's own text does not account for is the job's."""
    worker = action if job is None or action.source.predicts else job
    moves = action.source.has(r"\b(cp|mv)\b")
    for path in seen.written:
        name, folder = paths.name_of(path), path.split("/")[:2][-1]
        names = (name, folder) if moves else (name,)
        named = any(one in action.source.text and one not in worker.source.literal for one in names)
        typed = path in action.snapshots and (name in action.code or name not in worker.source.text)
        own = named or typed or not (_may_be_pass(worker) or "home/" in path)
        doer = action if own and not (paths.is_log(path) and name not in action.code) else worker
        doer.written.add(path)
        if doer is not action and path in action.snapshots:
            doer.snapshots[path] = action.snapshots.pop(path)
        if path in seen.checks:
            doer.checks[path] = seen.checks[path]
    for path in (*seen.read, *seen.read_back):
        given = path.startswith(paths.READ_ONLY) and not paths.is_card(path)
        fed = given or paths.looks_like_weights(path) or path in worker.source.scripts
        asked = paths.name_of(path) in action.source.text and not fed
        looks = asked or action.source.runs or not action.source.waits
        doer = (
            worker if (fed and _may_be_pass(worker)) or not (looks and action.executes) else action
        )
        (doer.read_back if path in doer.written and path in seen.read_back else doer.read).add(path)
    for doer in (action, worker):
        doer.facts |= seen.facts
        doer.copies |= set(seen.copies)
    worker.installed |= bool(seen.installed)


def _moved(seen: Observation, known: set[str], written: set[str]) -> set[str]:
    """A move opens nothing, but its source goes into its target as a copy's does."""
    gone, names = set(seen.removed), set(map(paths.name_of, written))
    if not (gone and written):
        return set()
    lost = {path for path in known - written if not gone.isdisjoint(_with_folders(path))}
    known -= lost
    renamed = len(lost) == len(written)
    return {path for path in lost if renamed or paths.name_of(path) in names}


def _with_folders(path: str) -> list[str]:
    return [path, *(path[:at] for at, letter in enumerate(path) if letter == "/")]


def _still_alive(jobs: list[Action], action: Action) -> Iterator[Action]:
    result = action.result
    if result is None or not action.executes:
        yield from jobs
    elif result.busy is not None or result.background:
        yield from (job for job in (*jobs, action) if job.call.action in result.background)
    elif action.source.detaches:  # jobs were not recorded: one lives while it is waited for
        yield action
    elif action.source.waits:
        yield from jobs
