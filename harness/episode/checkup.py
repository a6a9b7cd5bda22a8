"""After each action, and at the end, ask whether the machine has spoiled the run."""

from __future__ import annotations

from harness.base.errors import InfraError
from harness.episode.meter import Meter
from harness.machine.disk import DiskGuard
from harness.machine.network import Outages
from harness.records.events import ToolResult
from sandboxes.base import Sandbox
from sandboxes.gpus import GpuCheck, start_driver

_HARMFUL_SLEEP_SECONDS = 10.0
"""Connections and a command's own timers may not outlast a suspension of this length."""


class Checkup:
    """Each method raises InfraError or SandboxError. What a command prints is never proof."""

    def __init__(self, sandbox: Sandbox, guard: DiskGuard, meter: Meter) -> None:
        self._sandbox = sandbox
        self._guard = guard
        self._meter = meter
        self._outages = Outages(sandbox.spec.allowed_hosts)
        self._gpus = GpuCheck(sandbox)
        self._asleep = 0.0

    def before_action(self) -> None:
        self._asleep = self._meter.asleep

    def after_action(self, result: ToolResult, sandbox_idle: bool) -> None:
        printed, failed = result.stdout + result.stderr, bool(result.exit_code)
        if folder := self._guard.ran_out(printed, failed):
            reason = f"The disk of {folder} ran out of room. Free space, and run it again."
            raise InfraError(reason, "disk")
        if (slept := self._meter.asleep - self._asleep) > _HARMFUL_SLEEP_SECONDS and failed:
            reason = f"A command failed while this process was suspended for {slept:.0f} s."
            raise InfraError(reason, "suspended")
        if failed and "cuda" in printed.lower():
            with self._meter.paused():
                start_driver(self._sandbox.spec.gpus)
                if sandbox_idle:
                    self._gpus.again()
        if trouble := self._outages.trouble(result.hosts):
            raise InfraError(trouble, "network")

    def at_end(self) -> None:
        """Code that finds no GPU often goes on without one, and says nothing."""
        self._gpus.again(end_jobs=True)
