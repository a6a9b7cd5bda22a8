"""Which hosts and addresses the proxy may connect to."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable

from sandboxes.base import SandboxError

WEB_PORTS = (80, 443)
NAME = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
AUTHORITY = re.compile(rf"(?P<host>{NAME}|\[[0-9a-f:.]+\])\.?(?::(?P<port>[0-9]{{1,5}}))?")
NAT64 = ipaddress.ip_network("64:ff9b::/96")
IPV4_COMPATIBLE = ipaddress.ip_network("::/96")


def split_authority(text: str) -> tuple[str, int | None] | None:
    """The host and port of `host[:port]`, or None if it is anything else."""
    match = AUTHORITY.fullmatch(text.lower()) if len(text) < 300 else None
    if match is None or not 0 < int(match["port"] or 1) < 65536:
        return None
    return match["host"].strip("[]"), int(match["port"]) if match["port"] else None


def host_matches(host: str, pattern: str) -> bool:
    """Whether `pattern`, an entry of an allowlist, names `host` at any port."""
    parts = split_authority(pattern.strip().removeprefix("*."))
    if parts is None:
        return False
    host = host.lower().removesuffix(".")
    return host.endswith(f".{parts[0]}") if pattern.strip().startswith("*.") else host == parts[0]


class Allowlist:
    """Entries are `name`, `*.name` for its subdomains, or an address; each may end in `:port`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries: set[tuple[str, int]] = set()
        self._addresses: set[tuple[str, int]] = set()
        for entry in entries:
            self._add(entry.strip())

    def lists(self, host: str, port: int) -> bool:
        return any(port == own and host_matches(host, entry) for entry, own in self._entries)

    def permits(self, address: str, port: int, mirror: bool = False) -> bool:
        """Whether a listed host may be reached at the address that it resolved to.

        A private address must itself be listed, with its port, unless the host is a `mirror`.
        """
        plain = _plain(address)
        if plain.is_multicast or plain.is_link_local or plain.is_unspecified:
            return False
        is_site_local = isinstance(plain, ipaddress.IPv6Address) and plain.is_site_local
        is_public = plain.is_global and not is_site_local
        return is_public or mirror or (str(plain), port) in self._addresses

    def _add(self, entry: str) -> None:
        parts = split_authority(entry.removeprefix("*."))
        if parts is None:
            raise SandboxError(
                f"The allowed host {entry!r} is not a host. Write it as example.org, "
                "*.example.org or example.org:8443, without a scheme or a path."
            )
        host, port = parts
        self._entries.update((entry, one) for one in ([port] if port else WEB_PORTS))
        if port and is_address(host):
            self._addresses.add((str(_plain(host)), port))


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _plain(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """The address, or the IPv4 address that it wraps."""
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv4Address) or parsed.is_loopback:
        return parsed
    if parsed in NAT64 or parsed in IPV4_COMPATIBLE:
        return ipaddress.IPv4Address(int(parsed) & 0xFFFFFFFF)
    return parsed.ipv4_mapped or parsed.sixtofour or parsed
