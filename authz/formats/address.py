"""HOST:PORT."""

import ipaddress
from typing import NamedTuple, Self

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError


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
