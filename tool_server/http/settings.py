"""The `http:` section."""

import ipaddress
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from authz.common import limits
from authz.common.errors import ConfigError
from authz.common.model import Duration, Model
from authz.common.text import quoted


class HttpSettings(Model):
    listen: str | None = None
    """HOST:PORT, unless --listen gives it."""
    cert: str | None = None
    key: str | None = None
    behind_proxy: bool = False
    """A proxy in front ends TLS, so plain HTTP may be served off loopback."""
    hosts: list[str] = []
    """The names by which clients reach this server, beside the address that it listens on."""
    origins: list[str] = []
    """The web origins that may send requests. One with no Origin header comes from no browser, and is let in."""
    max_sessions: Annotated[int, Field(ge=1)] = 1000
    idle_timeout: Duration = 30 * limits.MINUTE
    drain: Duration = 20
    """How long calls in flight get to finish after SIGTERM."""

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("TLS needs both `cert` and `key`. Add the other.")
        return self


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not host or "/" in host or not (port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536):
            raise ConfigError(f"{quoted(text)} is not an address. Write HOST:PORT, such as 127.0.0.1:8080.")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")
