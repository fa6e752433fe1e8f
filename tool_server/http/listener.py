"""Where `serve tools` listens, and whether it may."""

import socket
import ssl
from typing import NamedTuple, Self

from authz.common.config import Config
from authz.common.errors import ConfigError, Problem, Unavailable
from tool_server.http.settings import Address, HttpSettings

_BACKLOG = 2048


class Listener(NamedTuple):
    settings: HttpSettings
    address: Address
    socket: socket.socket
    tls: ssl.SSLContext | None

    @classmethod
    def open(cls, config: Config, listen: str | None = None) -> Self:
        """Port 0 takes any free one."""
        settings = config.section("http", HttpSettings)
        if not (written := listen or config.expand(settings.listen or "")):
            raise ConfigError("Say where to listen, with --listen HOST:PORT or `listen` under `http:`.")
        address, tls = Address.parse(written), _tls_context(config, settings)
        if not (address.is_loopback or tls or settings.behind_proxy):
            message = (
                f"{written} is not loopback, and tokens must not travel in the clear. "
                "Set `cert` and `key` under `http:`, or `behind_proxy: true` if a proxy ends TLS."
            )
            raise config.error([Problem(("http",), message)])
        if address.is_wildcard and not settings.hosts:
            message = "List the names by which clients reach this server, such as `hosts: [tools.example.com]`."
            raise config.error([Problem(("http",), message)])
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            bound = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            raise Unavailable(f"Cannot listen on {written}: {error.strerror}. Choose another address.") from None
        settings = settings.model_copy(update={"hosts": [config.expand(host) for host in settings.hosts]})
        return cls(settings, address._replace(port=bound.getsockname()[1]), bound, tls)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address.url_host}:{self.address.port}/mcp"


def _tls_context(config: Config, settings: HttpSettings) -> ssl.SSLContext | None:
    if not (settings.cert and settings.key):
        return None
    cert, key = (config.resolve(config.expand(name)) for name in (settings.cert, settings.key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        message = f"{cert} and {key} cannot be used: {error.strerror}. Give a PEM certificate and its unencrypted key."
        raise config.error([Problem(("http", "cert"), message)]) from None
    return context
