"""The back ends that may ask for tokens, and how one proves who it is."""

import base64
import hashlib
import hmac
import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote_plus

from authz.config.file import Config
from authz.formats.text import quoted
from authz.identity.settings import back_end_audience
from authz.vocabulary.errors import Problem, did_you_mean
from launcher.service.oauth import OAuthError, OAuthForm
from launcher.service.settings import LauncherSettings

log = logging.getLogger("capgate.launcher")

_SECRET_CHARACTERS = 16


class Client(NamedTuple):
    name: str
    secret_digests: list[bytes]
    profiles: list[str]
    audience: list[str]
    """Empty if it may exchange no one's token."""

    def require_profile(self, profile: str) -> None:
        if profile not in self.profiles:
            advice = did_you_mean(profile, self.profiles) or " See its `profiles` under `launcher.clients`."
            raise OAuthError("invalid_scope", f"This client may not use the profile {quoted(profile)}.{advice}")


class ClientCredentials(NamedTuple):
    name: str
    secret: str


def configured_clients(config: Config, settings: LauncherSettings, exposed: bool) -> dict[str, Client]:
    """`exposed` says that other machines can reach the service, and so can guess at its secrets."""
    if not settings.clients:
        raise config.error([Problem(("launcher",), "Name your back ends under `launcher.clients`.")])
    known = list(back_end_audience(config)) if config.data.get("identity") is not None else []
    clients, problems = {}, []
    for name, written in settings.clients.items():
        place = ("launcher", "clients", name)
        secrets = [config.expand(secret).strip() for secret in written.secret]
        if (shortest := min(map(len, secrets))) < _SECRET_CHARACTERS:
            message = f"A secret needs {_SECRET_CHARACTERS} characters or more. Make one with `openssl rand -hex 32`."
            if exposed or not shortest:
                problems.append(Problem((*place, "secret"), message))
            else:
                log.warning("Client %s has a secret that is good only for trying things out. %s", quoted(name), message)
        audience = [config.expand(each) for each in written.audience] or [each for each in known if each == name]
        problems += [
            Problem((*place, "audience"), f"{quoted(each)} must be in `identity.audience`, and not be the console's.")
            for each in audience
            if each not in known
        ]
        clients[name] = Client(name, list(map(_digest, secrets)), written.profiles, audience)
    if problems:
        raise config.error(problems)
    return clients


def presented_credentials(authorization: list[str], form: OAuthForm) -> list[ClientCredentials]:
    """The credentials in the request, in each way that they can be read. Empty if it has none that is readable."""
    name, secret = form.optional("client_id"), form.optional("client_secret")
    if len(authorization) + bool(secret) > 1:
        raise OAuthError("invalid_request", "Send the client's secret once: in HTTP Basic, or in the form.")
    if not authorization:
        return [ClientCredentials(name, secret)] if secret else []
    return [each for each in _basic_credentials(authorization[0]) if name in ("", each.name)]


def authenticated(clients: Mapping[str, Client], presented: list[ClientCredentials]) -> Client | None:
    for name, secret in presented:
        digest = _digest(secret)
        if name in clients and any(hmac.compare_digest(digest, each) for each in clients[name].secret_digests):
            return clients[name]
    return None


def _basic_credentials(header: str) -> Iterator[ClientCredentials]:
    """OAuth has both parts form-encoded, but curl and many libraries send them as they are."""
    scheme, _, encoded = header.partition(" ")
    try:
        name, secret = base64.b64decode(encoded.strip(), validate=True).decode().split(":", 1)
    except ValueError:
        return
    if scheme.lower() == "basic":
        yield ClientCredentials(unquote_plus(name), unquote_plus(secret))
        yield ClientCredentials(name, secret)


def _digest(secret: str) -> bytes:
    """Digests have one length, so comparing them does not tell how long the secret is."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()
