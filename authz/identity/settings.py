"""The `identity:` section, which the launcher service, the console and authz all read."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field

from authz.config.file import Config
from authz.config.model import ONE_OR_MANY, Model, Text
from authz.formats.address import Address
from authz.formats.values import value_at
from authz.vocabulary.errors import Problem

PersonRole = Literal["approver", "auditor", "admin"]
Names = Annotated[list[Text], ONE_OR_MANY]


class IdentitySettings(Model):
    issuer: Text
    """The provider's issuer URL, exactly as its tokens give it. The rest is found by OIDC discovery."""
    audience: Annotated[Names, Field(min_length=1)]
    """The client ids, or API names, whose tokens are taken."""
    principal: Text = "sub"
    """The claim that names the person."""
    attributes: dict[str, Text] = {}
    """For each attribute of a principal, the claim that holds it. `groups` also gives the roles."""
    roles: dict[PersonRole, Names] = {}
    """For each role in the console, the groups that have it."""
    trust_email: bool = False
    """Take an address that has no `email_verified` claim. Only for a provider where people cannot set their own."""
    ca: Text | None = None
    """A file of CA certificates for the provider's TLS, if the system's do not cover it."""


def identity_settings(config: Config) -> IdentitySettings:
    """With its variables expanded, and `ca` as an absolute path."""
    if config.data.get("identity") is None:
        raise config.error([Problem((), "Add an `identity:` section that names your OIDC provider's `issuer`.")])
    settings = config.section("identity", IdentitySettings)
    issuer = config.expand(settings.issuer)
    if not is_secure_url(issuer):
        raise config.error([Problem(("identity", "issuer"), "Write an https URL, or an http URL on loopback.")])
    audience = [config.expand(name) for name in settings.audience]
    ca = settings.ca and str(config.resolve(config.expand(settings.ca)))
    return settings.model_copy(update={"issuer": issuer, "audience": audience, "ca": ca})


def is_secure_url(url: str) -> bool:
    """Whether what is sent to this URL is either encrypted or stays on this machine."""
    try:
        parts = urlsplit(url)
        host = Address(parts.hostname or "", parts.port or 0)
    except ValueError:
        return False
    return bool(host.host) and (parts.scheme == "https" or (parts.scheme == "http" and host.is_loopback))


def console_client_id(config: Config) -> str | None:
    """The client whose ID tokens let a person decide requests. None if the config has no console."""
    where = ("console", "client_id")
    if (written := value_at(config.data, where)) is None:
        return None
    client_id = config.expand(config.validate(str, written, where))
    back_ends = value_at(config.data, ("launcher", "clients")) or ()
    is_only_audience = set(identity_settings(config).audience) == {client_id}
    if not client_id or client_id in back_ends or (back_ends and is_only_audience):
        message = (
            "The console needs a client of its own at the provider, since whoever holds its ID tokens can approve. "
            "Use an id that no back end has, and list the back ends' ids in `identity.audience`."
        )
        raise config.error([Problem(where, message)])
    return client_id


def back_end_audience(config: Config) -> list[str]:
    """The audiences whose tokens a launcher exchanges. The console's is left out, so no back end has a use for it."""
    console = console_client_id(config)
    return [name for name in identity_settings(config).audience if name != console]
