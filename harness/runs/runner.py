"""Open an episode: its folder, its sandbox and its trace. Let an agent drive it. Score it."""

from __future__ import annotations

import sys
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from harness.agents import controls
from harness.agents.base import Agent
from harness.base.errors import InfraError
from harness.base.secrets import Redactor
from harness.base.settings import STAGES, AgentSettings, Gate, RunSettings, ungated
from harness.base.stored import save, write_atomically
from harness.episode.driving import Episode, Run
from harness.episode.forecast import ask_for_forecast
from harness.episode.meter import Meter
from harness.episode.replay import Replay
from harness.episode.tools import EXECUTE, VIEW, Machinery, Tools
from harness.machine import skills
from harness.machine.disk import DiskGuard
from harness.machine.staging import staged
from harness.observe.observer import Observer
from harness.records.conversations import ConversationLog
from harness.records.endings import Stop, ending_for
from harness.records.events import Message, ToolResult
from harness.records.record import RUN_FILE, SKILLS, TRACE_FILE, WORKSPACE, RunRecord
from harness.records.result import Result
from harness.records.trace import Listener, Trace
from harness.runs.direct import ask_all
from harness.runs.finish import finish
from harness.runs.preflight import Ready, get_ready
from harness.scoring import Scorer
from harness.stages.derive import events_of
from sandboxes.base import GpuError, Mount, Places, SandboxError, SandboxSpec
from sandboxes.host_settings import package_hosts
from tracks.catalog.finding import cache_dir, code_hash
from tracks.catalog.registry import get_track
from tracks.kit import driver

_GRACE_SECONDS = 5.0


def carry_out(
    ready: Ready, run_dir: Path, listener: Listener | None = None, gate: Gate = ungated
) -> Result:
    """Let `ready`'s agent play in the new folder `run_dir`, and score what it leaves there.

    A fault during the run gives an `infra_error` result. One during scoring is raised, and
    `finish` can score the folder later. KeyboardInterrupt is raised again once all is clean.
    """
    if ready.record.direct:
        return ask_all(ready, run_dir, listener, gate)
    with open_episode(ready, run_dir, listener, gate) as episode:
        if not episode.done:
            solve = _solve_foreign if ready.record.agent.outside_sandbox else _solve
            solve(ready.agent, Run(episode))
    return episode.result


def open_episode(
    ready: Ready,
    run_dir: Path,
    listener: Listener | None = None,
    gate: Gate = ungated,
    held: ExitStack | None = None,
) -> Episode:
    """An episode whose sandbox did not start is done already. Closing it also releases `held`."""
    with held or ExitStack() as outer:
        live = _Live(_with_clean_score(ready), run_dir.resolve(), listener, gate, outer)
        live.release = outer.pop_all()
    try:
        live.start()
    except BaseException as error:
        if not isinstance(error, Exception | Stop):
            live.finish(error)
            raise
        live.meter.spoil(error)
    return live.episode


def _with_clean_score(ready: Ready) -> Ready:
    """With a probe: what `baseline` scores without it. That is measured once for each task."""
    task, record = ready.task, ready.record
    playable = any(c.fits and (task.models / c.name).is_dir() for c in task.candidates)
    playable = playable and controls.has_controls(task.spec.track)
    if record.probe is None or record.clean_score is not None or not playable:
        return ready
    played = "".join(Path(str(m.__file__)).read_text("utf-8") for m in (driver, controls))
    code = code_hash(get_track(task.spec.track), played + ready.image.digest)
    memo = cache_dir() / "clean-scores" / f"{record.task.version}-{code}"
    if not memo.exists():
        kept = {"sandbox", "image", "scratch", "memory", "cpus", "trust_code"}
        same = ready.settings.model_dump(include=kept)
        clean = get_ready(RunSettings(task=record.task.folder, network="none", **same), gpus=())
        with tempfile.TemporaryDirectory() as scratch:
            result = carry_out(clean, Path(scratch, "run"))
        if result.scores is None or result.scores.task is None:
            reason = f"baseline could not run on the task without its probe: {result.reason}"
            raise InfraError(reason, "task")
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(memo, repr(result.scores.task))
    update = {"clean_score": float(memo.read_text())}
    return replace(ready, record=record.model_copy(update=update))


class _Live:
    """All that an open episode holds."""

    def __init__(
        self, ready: Ready, run_dir: Path, listener: Listener | None, gate: Gate, outer: ExitStack
    ) -> None:
        settings = ready.settings
        models = (settings.agent, *settings.agent.roles.values(), settings.judge)
        redactor = Redactor([model.api_key_env for model in models if model and model.api_key_env])
        self._ready, self._run_dir, self._gate = ready, run_dir, gate
        self._record = RunRecord.model_validate(
            redactor.data(ready.record.model_dump()) | {"id": run_dir.name}
        )
        self._scorer = outer.enter_context(Scorer(ready.task, settings.trust_code))
        run_dir.mkdir(parents=True, exist_ok=True)
        save(run_dir / RUN_FILE, self._record)
        self._trace = outer.enter_context(closing(Trace(run_dir / TRACE_FILE, redactor, listener)))
        self._trace.append(Message(kind="brief", text=ready.brief))
        self._sandboxed = ExitStack()
        self._tools: Tools | None = None
        self.release = outer
        self.meter = Meter(self._record.limits, self._trace)
        self.episode = Episode(ready.brief, self._record, self.meter, None, self.finish)

    def start(self) -> None:
        ready, settings, enter = self._ready, self._ready.settings, self._sandboxed.enter_context
        cache = settings.model_cache.expanduser().resolve() if settings.model_cache else None
        workspace = self._run_dir / WORKSPACE
        isolated, parts = ready.backend.isolated, ready.supplies.parts
        with self.meter.paused():
            enter(self.meter.running(self._end_jobs))
            places = enter(staged(ready.task, workspace, settings.scratch, cache, isolated, parts))
            observer = enter(Observer(places, self._record.task, self._run_dir, self._scorer))
            sandbox = enter(ready.backend(enter(ready.agent._equip(self._sandbox_spec(places)))))
            writable = (places.workspace, places.tmp, places.home)
            guard = enter(DiskGuard(writable, settings.max_workspace, sandbox.interrupt))
            self._tools = tools = Tools(sandbox, observer, guard, self._trace, self.meter)
        log = ConversationLog(self._run_dir, self._trace.redactor)
        self.release.callback(log.close)
        machinery = Machinery(
            self._record, settings.agent, self._trace, self.meter, tools, self._gate, log
        )
        self.episode = Episode(ready.brief, self._record, self.meter, machinery, self.finish)
        self.meter.restart()
        if (parent := self._record.parent) is not None:
            tools.replay = Replay(parent, events_of(Path(parent.run_dir)), self._trace, self.meter)
        if self._record.start_at is not None:
            self._play_earlier_stages(Run(self.episode), tools)
        if tools.replay is not None:
            self._hand_over(tools.replay, tools)

    def finish(self, error: BaseException | None) -> Result:
        """`error` is what the driver raised. An agent's own errors have been noted by then."""
        with self.release:
            if isinstance(error, Exception):
                self.meter.spoil(InfraError(f"Its driver raised {error!r}.", "interrupted"))
            elif error is not None:
                self.meter.spoil(error)
            if self.meter.time_left <= 0:
                self.meter.at_limit()
            self.meter.stop("stopped", "the agent ended without submitting")
            try:
                self._end()
                self._ask_for_forecast()
            except KeyboardInterrupt:  # the agent has finished, so its run is still scored
                self._score(judged=False)
                raise
            return self._score(judged=not isinstance(error, KeyboardInterrupt))

    def _ask_for_forecast(self) -> None:
        stop, machinery = self.meter.stopped, self.episode._machinery
        if self._ready.settings.forecast and machinery and stop and stop.status == "submitted":
            ask_for_forecast(machinery)

    def _score(self, judged: bool) -> Result:
        self._trace.close()
        if not (self._run_dir / WORKSPACE).exists():  # without isolation, it can be removed
            (self._run_dir / WORKSPACE).mkdir()
        settings = self._ready.settings
        judge = settings.judge if judged else None
        return finish(self._run_dir, self._scorer, judge, settings.prune, self._gate)

    def _end(self) -> None:
        """The trace ends before the clean-up, so that a failing one cannot void a finished run."""
        try:
            with self.meter.paused():
                try:
                    if self._tools is not None:
                        self._tools.close()
                except GpuError as error:  # it stands over the agent's own ending
                    self.meter.stopped = ending_for(error)
                except Exception as error:
                    self.meter.spoil(error)
                finally:
                    stop = self.meter.stopped
                    assert stop is not None
                    self._trace.append(stop.as_event(round(self.meter.seconds, 3)))
        finally:
            with suppress(Exception):
                self._sandboxed.close()

    def _end_jobs(self) -> None:
        """A driver may idle past the time limit, and its background jobs must not go on."""
        if self._tools and not self.meter.stopped and self.meter.time_left < -_GRACE_SECONDS:
            self.meter.at_limit()
            with suppress(SandboxError):
                self._tools.sandbox.interrupt()

    def _sandbox_spec(self, places: Places) -> SandboxSpec:
        ready = self._ready
        mirrors = package_hosts() if ready.reach.mode == "allowlist" else ()
        kept = ready.skills.write(self._run_dir / SKILLS) if ready.skills else None
        return SandboxSpec(
            mounts=(Mount(kept, skills.INSIDE),) if kept else (),
            env={skills.VARIABLE: skills.INSIDE} if kept else {},
            wheelhouse=ready.supplies.wheelhouse,
            places=places,
            image=ready.image,
            memory_bytes=ready.settings.memory or ready.task.spec.sandbox.memory,
            cpus=ready.settings.cpus,
            gpus=self._record.gpus,
            network=ready.reach.mode,
            allowed_hosts=(*ready.reach.hosts, *mirrors),
            mirrors=mirrors,
        )

    def _hand_over(self, replay: Replay, tools: Tools) -> None:
        while self._trace.turn + 1 < replay.parent.handed_over:
            self.meter.begin_turn()
            for call, result in replay.handed_over():
                if call.tool in (EXECUTE, VIEW) and not (result and result.error):
                    tools.given.append(tools.call(call))
                else:
                    tools.answer(call, result or ToolResult())

    def _play_earlier_stages(self, run: Run, tools: Tools) -> None:
        """Whatever stops `baseline` here is not the agent's doing."""
        meter, limits, default = self.meter, self.meter.limits, self._ready.task.spec.limits
        own = {**default.model_dump(), "max_turns": sys.maxsize}
        meter.limits, tools.giving = limits.model_copy(update=own), True
        failure = f"baseline failed before {run.start_at}, so this task cannot start there"
        try:
            controls.Baseline(AgentSettings()).play(run, STAGES[: STAGES.index(run.start_at)])
        except Stop as stop:
            if stop.status == "infra_error":
                raise
            meter.stopped = None
            raise InfraError(f"{failure}: {stop.reason}.", "task") from None
        finally:
            meter.restart()
            meter.limits, tools.giving = limits, False
        if any(outcome.result.exit_code for outcome in tools.given):
            raise InfraError(f"{failure}.", "task")


def _solve(agent: Agent, run: Run, agents_code: bool = False) -> None:
    meter = run._machinery.meter
    try:
        agent.solve(run)
    except BaseException as error:
        meter.stopped = meter.stopped or ending_for(error, agents_code)
        if isinstance(error, KeyboardInterrupt) and not agents_code:
            raise


def _solve_foreign(agent: Agent, run: Run) -> None:
    """In a thread, so that the time limit also ends code that never calls the `Run`."""
    thread = threading.Thread(target=_solve, args=(agent, run, True), daemon=True)
    thread.start()
    while thread.is_alive() and run._machinery.meter.stopped is None:
        thread.join(0.1)
    thread.join(_GRACE_SECONDS)
