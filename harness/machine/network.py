"""Decide what a run's sandbox may reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

from harness.base.errors import UserError
from harness.base.settings import RunSettings
from harness.records.events import HostUse
from sandboxes.allowlist import Allowlist
from sandboxes.base import Network, SandboxError
from tracks.catalog.definitions import reference_hosts
from tracks.core.task import TaskSpec


@dataclass(frozen=True)
class Reach:
    mode: Network
    hosts: tuple[str, ...]
    """Allowed beside the package index."""
    references: bool
    """Whether a host that serves the task's references can be reached."""


def _overlap(host: str, others: tuple[str, ...]) -> bool:
    """Either side may be a pattern such as `*.example.org`. A port makes no difference."""
    name = host.partition(":")[0]
    return any(fnmatch(name, other) or fnmatch(other, name) for other in map(str.lower, others))


def decide_reach(spec: TaskSpec, settings: RunSettings) -> Reach:
    needs, homes = spec.sandbox, reference_hosts(spec)
    if spec.restricted:
        if settings.network not in (None, "none") or settings.allow_hosts:
            raise UserError(
                f"{spec.id} is restricted, so it has no network. Leave that option out."
            )
        return Reach("none", (), False)
    # A hub that also serves the answers is allowed only when the user asks for it by name.
    listed = [host for host in needs.hosts if not _overlap(host.lower(), homes)]
    hosts = tuple(dict.fromkeys(host.lower() for host in (*listed, *settings.allow_hosts)))
    try:
        Allowlist(hosts)
    except SandboxError as error:
        raise UserError(str(error)) from None
    installs = needs.requirements or any(model.requirements for model in spec.models)
    default: Network = "allowlist" if hosts or installs else "none"
    mode = settings.network or (None if settings.allow_hosts else needs.network) or default
    if mode != "allowlist":
        return Reach(mode, (), mode == "open" and bool(homes))
    return Reach(mode, hosts, any(_overlap(host, homes) for host in hosts))


class Outages:
    """Tells an allowed host that is down from one that an agent made up under `*.example.org`."""

    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = Allowlist(allowed)
        self._named = Allowlist(entry for entry in allowed if "*" not in entry)
        self._answered: set[str] = set()

    def trouble(self, uses: Sequence[HostUse]) -> str | None:
        """Give it each command's connections in turn."""
        reached = {use.host for use in uses if use.outcome == "allowed"}
        self._answered |= reached
        for use in uses:
            if use.outcome == "refused" and self._allowed.lists(use.host, use.port):
                return (
                    f"The allowed host {use.host} is at a private address, which the proxy "
                    f"refuses. If it is your own mirror, add `--allow-host ADDRESS:{use.port}`."
                )
            real = use.host in self._answered or self._named.lists(use.host, use.port)
            if use.outcome == "unreachable" and real and use.host not in reached:
                return f"The allowed host {use.host} is unreachable. Check the network."
        return None
