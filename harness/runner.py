"""Carry out one run: its folder, its sandbox, the agent's turns, and its result."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from harness.agents.controls import Baseline
from harness.disk import DiskGuard
from harness.endings import Stop, ending_for
from harness.errors import InfraError
from harness.events import Message, Observed, RunEnded
from harness.finish import finish
from harness.meter import Meter
from harness.preflight import Ready
from harness.record import RUN_FILE, TRACE_FILE, WORKSPACE, RunRecord
from harness.result import Result
from harness.run import Machinery, Run
from harness.scoring import Scorer
from harness.secrets import Redactor
from harness.settings import STAGES, AgentSettings, RunSettings
from harness.stages.observer import Observer
from harness.staging import staged
from harness.stored import save
from harness.tools import Tools
from harness.trace import Listener, Trace
from sandboxes.base import Places, SandboxError, SandboxSpec
from sandboxes.host_settings import package_hosts

_GRACE_SECONDS = 5.0


def carry_out(ready: Ready, run_dir: Path, listener: Listener | None = None) -> Result:
    """Run in the new folder `run_dir`, and score what the agent leaves there.

    A fault during the run gives an `infra_error` result. One during scoring is raised, and
    `finish` can score the folder later. KeyboardInterrupt is raised again once all is clean.
    """
    run_dir = run_dir.resolve()
    redactor = Redactor(_key_variables(ready.settings))
    record = RunRecord.model_validate(
        redactor.data(ready.record.model_dump()) | {"id": run_dir.name}
    )
    with Scorer(ready.task) as scorer:
        run_dir.mkdir(parents=True, exist_ok=True)
        save(run_dir / RUN_FILE, record)
        with closing(Trace(run_dir / TRACE_FILE, redactor, listener)) as trace:
            trace.append(Message(kind="brief", text=ready.brief))
            turns = _Turns(ready, record, run_dir, trace, scorer)
            turns.play()
        if not (run_dir / WORKSPACE).exists():  # without isolation, an agent can remove it
            (run_dir / WORKSPACE).mkdir()
        judge = None if turns.interrupted else ready.settings.judge
        result = finish(run_dir, scorer, judge, ready.settings.prune)
    if turns.interrupted:
        raise KeyboardInterrupt
    return result


def _key_variables(settings: RunSettings) -> list[str]:
    models = (settings.agent, *settings.agent.roles.values(), settings.judge)
    return [model.api_key_env for model in models if model and model.api_key_env]


class _Turns:
    """From the sandbox's start to the trace's `run_ended`."""

    def __init__(
        self, ready: Ready, record: RunRecord, run_dir: Path, trace: Trace, scorer: Scorer
    ) -> None:
        self._ready = ready
        self._record = record
        self._run_dir = run_dir
        self._trace = trace
        self._scorer = scorer
        self._meter = Meter(record.limits, trace)
        self._ended = False
        self.interrupted = False

    def play(self) -> None:
        try:
            with self._meter.running(), ExitStack() as stack:
                self._play_in_sandbox(stack)
        except BaseException as error:
            # The first reason stands, so a failing clean-up does not void a finished run.
            self._note(error)
        if not self._ended:
            self._end()

    def _play_in_sandbox(self, stack: ExitStack) -> None:
        ready, settings = self._ready, self._ready.settings
        cache = settings.model_cache.expanduser().resolve() if settings.model_cache else None
        workspace = self._run_dir / WORKSPACE
        isolated, parts = ready.backend.isolated, ready.supplies.parts
        places = stack.enter_context(
            staged(ready.task, workspace, settings.scratch, cache, isolated, parts)
        )
        observer = stack.enter_context(
            Observer(places, self._record.task, self._run_dir, self._scorer)
        )
        spec = stack.enter_context(ready.agent._equip(self._sandbox_spec(places)))
        sandbox = stack.enter_context(ready.backend(spec))
        writable = (places.workspace, places.tmp, places.home)
        guard = stack.enter_context(DiskGuard(writable, settings.max_workspace, sandbox.interrupt))
        tools = Tools(sandbox, observer, guard, self._trace, self._meter)
        machinery = Machinery(self._record, settings.agent, self._trace, self._meter, tools)
        self._solve(Run(ready.brief, machinery), tools)
        with self._meter.paused():
            self._check_at_end(tools)
            with suppress(SandboxError):
                sandbox.stop()
            self._trace.append(Observed(observation=observer.collect(None, None)))
            self._end()

    def _check_at_end(self, tools: Tools) -> None:
        """A fault that shows only now stands over the agent's own ending."""
        assert self._meter.stopped is not None
        try:
            if self._meter.stopped.status != "infra_error":
                tools.checkup.at_end()
        except SandboxError as error:
            self._meter.stopped = ending_for(error)

    def _sandbox_spec(self, places: Places) -> SandboxSpec:
        ready, proxied = self._ready, self._ready.reach.mode == "allowlist"
        mirrors = package_hosts() if proxied else ()
        return SandboxSpec(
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

    def _solve(self, run: Run, tools: Tools) -> None:
        try:
            self._meter.restart()
            if self._record.start_at is not None:
                self._play_earlier_stages(run, tools)
            if self._record.agent.outside_sandbox:
                self._solve_foreign(run)
            else:
                self._ready.agent.solve(run)
        except BaseException as error:
            self._note(error)
        self._meter.stop("stopped", "the agent ended without submitting")

    def _play_earlier_stages(self, run: Run, tools: Tools) -> None:
        """Whatever stops `baseline` here is not the agent's doing."""
        limits, default = self._meter.limits, self._ready.task.spec.limits
        own = {**default.model_dump(), "max_turns": sys.maxsize}
        self._meter.limits, tools.giving = limits.model_copy(update=own), True
        failure = f"baseline failed before {run.start_at}, so this task cannot start there"
        try:
            Baseline(AgentSettings()).play(run, STAGES[: STAGES.index(run.start_at)])
        except Stop as stop:
            if stop.status == "infra_error":
                raise
            self._meter.stopped = None
            raise InfraError(f"{failure}: {stop.reason}.", "task") from None
        finally:
            self._meter.limits, tools.giving = limits, False
            self._meter.restart()
        if any(outcome.result.exit_code for outcome in tools.given):
            raise InfraError(f"{failure}.", "task")

    def _solve_foreign(self, run: Run) -> None:
        """In a thread, so that the time limit also ends code that never calls the `Run`."""

        def solve() -> None:
            try:
                self._ready.agent.solve(run)
            except BaseException as error:
                self._note(error, foreign=True)

        thread = threading.Thread(target=solve, daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(0.1)
            if self._meter.time_left < -_GRACE_SECONDS or self._meter.stopped is not None:
                thread.join(_GRACE_SECONDS)
                self._meter.check_time()

    def _note(self, error: BaseException, foreign: bool = False) -> None:
        """Keep the first reason for which the run ends."""
        self.interrupted |= isinstance(error, KeyboardInterrupt)
        self._meter.stopped = self._meter.stopped or ending_for(error, agents_code=foreign)

    def _end(self) -> None:
        stop, seconds = self._meter.stopped, round(self._meter.seconds, 3)
        assert stop is not None
        self._trace.append(
            RunEnded(
                status=stop.status,
                reason=stop.reason,
                cause=stop.cause,
                traceback=stop.traceback,
                seconds=seconds,
            )
        )
        self._ended = True
