"""The `authz:` section: where the service is, and this process's credentials."""

from typing import Annotated

from pydantic import Field

from authz.client.connection import DEFAULT_TIMEOUT_SECONDS, Endpoint, TlsFiles
from authz.config.file import Config
from authz.config.model import ONE_OR_MANY, Duration, Model
from authz.formats.address import Address
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, Problem


class AuthzSettings(Model):
    address: Annotated[list[str], ONE_OR_MANY] = []
    """`HOST:PORT` or `unix:PATH`, or a list of replicas. With none, authz is embedded."""
    listen: str | None = None
    """Where `serve authz` listens, if not at `address`."""
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    audience: Annotated[str, Field(min_length=1)] = "capgate"
    """The `aud` that `serve authz` expects of a token."""
    timeout: Duration = DEFAULT_TIMEOUT_SECONDS
    """How long a tool server waits for a decision."""


def authz_settings(config: Config) -> AuthzSettings:
    return config.section("authz", AuthzSettings)


def configured_endpoint(config: Config) -> Endpoint | None:
    """The authz service that the config names, or None where it is embedded."""
    settings = authz_settings(config)
    return endpoint_at(config, settings.address) if settings.address else None


def endpoint_at(config: Config, written: list[str]) -> Endpoint:
    """The given addresses, with the config's credentials."""
    settings = authz_settings(config)
    addresses = tuple(_address(config, config.expand(address)) for address in written)
    if all(address.startswith("unix:") for address in addresses):
        return Endpoint(addresses, timeout=settings.timeout)
    if not (settings.ca and settings.cert and settings.key):
        message = "TCP is always mutual TLS. Set ca, cert and key; `capgate certs` can make them."
        raise config.error([Problem(("authz",), message)])
    files = (config.resolve(config.expand(name)) for name in (settings.ca, settings.cert, settings.key))
    return Endpoint(addresses, TlsFiles(*files), settings.timeout)


def _address(config: Config, address: str) -> str:
    if address.startswith("unix:"):
        return f"unix:{config.resolve(address.removeprefix('unix:'))}"
    try:
        Address.parse(address)
    except ConfigError:
        message = f"{quoted(address)} is not an address. Write HOST:PORT or unix:PATH."
        raise config.error([Problem(("authz",), message)]) from None
    return address
