"""Where an HTTP service listens, and whether it may."""

import socket
import ssl
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from authz.config.file import Config
from authz.config.model import Model
from authz.formats.address import Address
from authz.vocabulary.errors import ConfigError, Problem, Unavailable

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
KEEP_ALIVE_SECONDS = 75
"""Longer than the usual proxies keep a connection, so that we never close one just as a request arrives."""


class ListenSettings(Model):
    listen: str | None = None
    """HOST:PORT, unless --listen gives it."""
    cert: str | None = None
    key: str | None = None
    behind_proxy: bool = False
    """A proxy in front ends TLS, so plain HTTP may be served off loopback."""
    hosts: list[str] = []
    """The names by which clients reach this server, beside the address that it listens on."""

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("TLS needs both `cert` and `key`. Add the other.")
        return self


class Listener(NamedTuple):
    address: Address
    socket: socket.socket
    tls: ssl.SSLContext | None
    hosts: list[str]

    @classmethod
    def open(cls, config: Config, section: str, settings: ListenSettings, listen: str | None = None) -> Self:
        """Port 0 takes any free one."""
        if not (written := listen or config.expand(settings.listen or "")):
            raise ConfigError(f"Say where to listen, with --listen HOST:PORT or `listen` under `{section}:`.")
        address, tls = Address.parse(written), _tls_context(config, section, settings)
        if not (address.is_loopback or tls or settings.behind_proxy):
            message = (
                f"{written} is not loopback, and tokens must not travel in the clear. "
                f"Set `cert` and `key` under `{section}:`, or `behind_proxy: true` if a proxy ends TLS."
            )
            raise config.error([Problem((section,), message)])
        if address.is_wildcard and not settings.hosts:
            message = "List the names by which clients reach this server, such as `hosts: [tools.example.com]`."
            raise config.error([Problem((section,), message)])
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            bound = socket.create_server(address, family=family)
        except OSError as error:
            raise Unavailable(f"Cannot listen on {written}: {error.strerror}. Choose another address.") from None
        return cls(address._replace(port=bound.getsockname()[1]), bound, tls, list(map(config.expand, settings.hosts)))

    def serving(
        self, app: Any, grace_seconds: float, head_bytes: int, *, head_seconds: float, fast_parser: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """`asgi.serving`, as suits a service that may stand behind a proxy."""
        from authz.system.asgi import serving

        return serving(
            app,
            self.socket,
            tls=self.tls,
            head_bytes=head_bytes,
            head_seconds=head_seconds,
            keep_alive_seconds=KEEP_ALIVE_SECONDS,
            grace_seconds=grace_seconds,
            log_bad_requests=True,
            fast_parser=fast_parser,
        )

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address.url_host}:{self.address.port}"

    @property
    def loopback_hosts(self) -> tuple[str, ...]:
        return _LOOPBACK_HOSTS if self.address.is_loopback or self.address.is_wildcard else ()

    @property
    def allowed_hosts(self) -> list[str]:
        """The names that may stand in a request's `Host`, with any port."""
        return [*self.hosts, *self.loopback_hosts, *([] if self.address.is_wildcard else [self.address.url_host])]


def _tls_context(config: Config, section: str, settings: ListenSettings) -> ssl.SSLContext | None:
    if not (settings.cert and settings.key):
        return None
    cert, key = (config.resolve(config.expand(name)) for name in (settings.cert, settings.key))
    try:
        return _RenewedCertificate(cert, key).context
    except OSError as error:
        message = f"{cert} and {key} cannot be used: {error.strerror}. Give a PEM certificate and its unencrypted key."
        raise config.error([Problem((section, "cert"), message)]) from None


class _RenewedCertificate:
    """Reloads the files when they change. If they are no pair, as halfway through a renewal, the old pair is used."""

    def __init__(self, cert: Path, key: Path) -> None:
        self._files = (cert, key)
        self._stamp: list[int] = []
        self._reload()
        self.context = self._newest
        self.context.sni_callback = self._choose

    def _reload(self) -> None:
        if (stamp := [path.stat().st_mtime_ns for path in self._files]) != self._stamp:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._files, password="")
            self._newest, self._stamp = context, stamp

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        with suppress(OSError):
            self._reload()
        connection.context = self._newest
