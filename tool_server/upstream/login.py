"""An upstream's OAuth login. The SDK runs the flow and the refresh, and this gives it our settings and our store."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import httpx2
from mcp.client import oauth

from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.vocabulary.errors import CapgateError, ConfigError, Refused, Unavailable
from tool_server.settings import OAuthSettings, ServerSettings
from tool_server.upstream.endpoint import checked_url, http_client
from tool_server.upstream.errors import LoginNeeded
from tool_server.upstream.login_store import LoginStore

_ANY_PORT = "http://127.0.0.1:0/{issuer_hash}/callback"
_REGISTERED_REDIRECT = "http://127.0.0.1:8976/callback"
_OWNER = "capgate"
"""The SDK keeps tokens for each user of an application. Here a login belongs to the state folder."""

logging.getLogger("mcp.client.oauth").setLevel(logging.CRITICAL)  # It logs the server's URL, which may hold a key.


class Login:
    """Reads the store for each request, so that a login or a logout reaches running sessions at once."""

    def __init__(self, config: Config, server: str, settings: ServerSettings) -> None:
        self._config = config
        self._server = server
        self._written = settings.oauth or OAuthSettings()
        self._url = config.expand(settings.url or "")
        checked_url(self._url)
        self._store = LoginStore(config, server)
        self._auth = self._auth_at(self._expanded(self._written.issuer))

    @property
    def redirect_uri(self) -> str:
        """Port 0 stands for any free port."""
        default = _REGISTERED_REDIRECT if self._written.client_id else _ANY_PORT
        return self._expanded(self._written.redirect_uri) or default

    async def current(self) -> dict[str, str]:
        with self._explained():
            return _bearer(await self._auth.get_access_token())

    async def renewed(self, refused: dict[str, str], response: httpx2.Response) -> dict[str, str]:
        if not (challenge := oauth.Challenge.from_response(response, self._url)):
            return refused
        if challenge.insufficient_scope:
            scopes = [scope for scope in challenge.scopes if re.fullmatch(r"\w[\w:./-]{0,200}", scope, re.ASCII)]
            command = " --scope ".join([f"capgate login {self._server}", *scopes[:20]])
            raise LoginNeeded(f'The login to "{self._server}" does not cover this. To widen it, run `{command}`.')
        with self._explained():
            token = refused["Authorization"].removeprefix("Bearer ")
            return _bearer(await self._auth.get_access_token(rejected_token=token, challenge=challenge))

    async def start(self, redirect_uri: str, scopes: Sequence[str]) -> oauth.AuthorizationRequest:
        """Gives the page where the person signs in. Until `finish`, an earlier login stays as it is."""
        with self._explained():
            if self._written.client_id and not self._written.issuer:
                issuer = (await self._auth.discover()).authorization_server.issuer
                if self._written.client_secret:  # Else the upstream could name anyone, and they would get the secret.
                    raise ConfigError(
                        f'Server "{self._server}" says that its logins are made at {quoted(issuer, 200)}. If you '
                        "registered the client there, write that as `issuer` under `oauth`, and run this again."
                    )
                self._auth = self._auth_at(issuer)
            return await self._auth.start_authorization(
                session_id=_OWNER, additional_scopes=scopes, redirect_uri=redirect_uri
            )

    async def finish(self, redirected_to: str) -> None:
        with self._explained():
            await self._auth.finish_authorization(redirected_to, session_id=_OWNER)

    async def end(self) -> bool | None:
        """Deletes the tokens. Gives whether the authorization server has revoked them, or None if there were none."""
        with self._explained():
            revoked = await self._auth.delete_tokens() if await self._auth.get_tokens() else None
        self._store.delete()  # It may also hold a login for an earlier `url`.
        return revoked

    def _auth_at(self, issuer: str | None) -> oauth.UserAuth:
        written = self._written
        settings = oauth.ServerSettings(issuer=issuer, allow_fixed_redirect_uri=True)
        try:
            settings = replace(settings, scopes=written.scopes and " ".join(written.scopes).split())
            if issuer and (client_id := self._expanded(written.client_id)):
                secret = self._expanded(written.client_secret)
                client = oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)
                settings = replace(settings, client=client)
            app = oauth.OAuthApp(
                "Capgate", store=self._store, server_settings={self._url: settings}, http_client_factory=http_client
            )
            return app.auth(self._url, user_id=_OWNER)
        except ValueError:
            raise ConfigError(f'The `url` or `oauth` of server "{self._server}" is not valid for a login.') from None

    def _expanded(self, written: str | None) -> str | None:
        return written and self._config.expand(written)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except oauth.OAuthError as error:
            raise self._explain(error) from None

    def _explain(self, error: oauth.OAuthError) -> CapgateError:
        name, command = f'"{self._server}"', f"`capgate login {self._server}`"
        cause = visible(str(error).replace(self._url, "its URL")).rstrip(".")
        if isinstance(error.__cause__, CapgateError):
            return error.__cause__
        if isinstance(error, oauth.AuthorizationRequiredError):
            state = "needs a login" if error.reason == "no_tokens" else "has a login that has lapsed"
            return LoginNeeded(f"Server {name} {state}. A person must run {command}.")
        if isinstance(error, oauth.PreRegistrationRequiredError):
            return ConfigError(
                f"{quoted(error.issuer, 200)} does not let clients register themselves. Register one there with the "
                f"redirect URI {_REGISTERED_REDIRECT}, and give server {name} `oauth: {{client_id: ID}}`."
            )
        if error.reason == "insecure_server_url":
            return ConfigError(f"A login to {name} would travel unencrypted. Use https in its `url`.")
        if isinstance(error, oauth.AuthorizationFailedError):
            return Refused(f"The login to {name} failed: {cause}. Run {command} to try again.")
        return Unavailable(f"The login to {name} cannot be made or renewed now: {cause}. If this lasts, run {command}.")


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
