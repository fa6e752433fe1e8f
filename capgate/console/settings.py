"""The `console:` section."""

from typing import Annotated
from urllib.parse import urlsplit

from authz.config.file import Config
from authz.config.listener import ListenSettings
from authz.config.model import ONE_OR_MANY, Duration, Text
from authz.identity.settings import console_client_id, is_secure_url
from authz.vocabulary.errors import Problem

_SHORTEST_SECRET = 16
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ConsoleSettings(ListenSettings):
    url: Text
    """Where people reach `serve console`. The webhook links to it."""
    client_id: Text
    """The console's client at the identity provider. authz takes only ID tokens that were issued to it."""
    client_secret: Text | None = None
    cookie_secret: Text | None = None
    """What the cookies are encrypted with. Every replica needs the same. The default is `client_secret`."""
    scopes: Annotated[list[Text], ONE_OR_MANY] = ["email", "profile"]
    """What to ask the provider for, beside `openid`. Some providers send the groups only for a scope `groups`."""
    drain: Duration = 20
    """How long requests in flight get to finish after SIGTERM."""


def console_settings(config: Config) -> ConsoleSettings:
    """With its variables expanded, `url` as a browser writes it, and `cookie_secret` filled in."""
    if config.data.get("console") is None:
        raise config.error([Problem((), "Add a `console:` section with its `url`, `client_id` and `client_secret`.")])
    settings = config.section("console", ConsoleSettings)
    url = _url(config, config.expand(settings.url))
    client_secret = config.expand(settings.client_secret or "")
    cookie_secret = config.expand(settings.cookie_secret or "") or client_secret
    if len(cookie_secret) < _SHORTEST_SECRET:
        message = (
            f"The cookies need a secret of at least {_SHORTEST_SECRET} characters. "
            "Set `cookie_secret` to a random value, such as that of `openssl rand -hex 32`."
        )
        raise config.error([Problem(("console",), message)])
    expanded = {
        "url": url,
        "client_id": console_client_id(config),
        "client_secret": client_secret or None,
        "cookie_secret": cookie_secret,
        "hosts": [urlsplit(url).hostname, *settings.hosts],
    }
    return settings.model_copy(update=expanded)


def _url(config: Config, written: str) -> str:
    if not is_secure_url(written) or not written.isascii() or set(written) & set("?#@%;{} "):
        message = "Write an https URL, or an http URL on loopback, with at most a plain path after the host."
        raise config.error([Problem(("console", "url"), message)])
    parts = urlsplit(written)
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(_DEFAULT_PORTS[parts.scheme])}{parts.path.rstrip('/')}"
