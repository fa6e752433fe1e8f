"""The entries of `sandbox.network`, and the hosts that a sandbox asks for."""

import ipaddress
import re
from typing import NamedTuple, Self

from authz.formats.text import quoted

WEB_PORTS = (80, 443)
LOOPBACK_HOSTS = ("localhost", "127.0.0.1")

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_DESTINATION = re.compile(
    rf"(?:(?P<name>(?:\*\.)?{_LABEL}(?:\.{_LABEL}){{0,126}})\.?|\[(?P<ipv6>[0-9a-f:.]+)\])(?::(?P<port>[0-9]{{1,5}}))?",
    re.ASCII | re.IGNORECASE,
)
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_FIRST_UNPRIVILEGED_PORT = 1024


class Destination(NamedTuple):
    host: str
    """A name in lower case, which may begin with `*.`, or an IP address in its usual form."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_address(self) -> bool:
        return ":" in self.host or _ends_in_number(self.host)

    def covers(self, other: Self) -> bool:
        is_subdomain = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return self.port == other.port and (self.host == other.host or is_subdomain)


def parse_destinations(text: str, default_ports: tuple[int, ...] = WEB_PORTS) -> list[Destination]:
    """Reads `HOST` or `HOST:PORT`, and gives one destination for each port. Raises ValueError."""
    if not (match := _DESTINATION.fullmatch(text)):
        raise ValueError(
            f"{quoted(text)} is not a host. Write example.com, *.example.com, example.com:8443 or an IP address "
            "(IPv6 in brackets), with no scheme or path, and other scripts in their xn-- form."
        )
    host = (match["name"] or match["ipv6"]).lower()
    try:
        if match["ipv6"]:
            host = str(ipaddress.IPv6Address(host))
        elif _ends_in_number(host):  # Resolvers would read 127.1 and 0x7f000001 as addresses too.
            host = str(ipaddress.IPv4Address(host))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a plain IP address. Write it in full, with no * in it.") from None
    ports = (int(match["port"]),) if match["port"] else default_ports
    if not all(0 < port < 2**16 for port in ports):
        raise ValueError(f"{quoted(text)} has no valid port. Write one from 1 to 65535.")
    return [Destination(host, port) for port in ports]


def check_entry(text: str) -> str:
    if any(host in LOOPBACK_HOSTS and port < _FIRST_UNPRIVILEGED_PORT for host, port in parse_destinations(text)):
        raise ValueError(
            f"{quoted(text)} is this machine. Name one port of {_FIRST_UNPRIVILEGED_PORT} or above, "
            "such as localhost:3000."
        )
    return text


def _ends_in_number(host: str) -> bool:
    return bool(_NUMBER.fullmatch(host.rpartition(".")[2]))
