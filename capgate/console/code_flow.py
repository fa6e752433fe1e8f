"""OpenID Connect's authorization code flow with PKCE: the console's side of it, with no page or cookie."""

import asyncio
import secrets
from typing import NamedTuple, Self

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from authz.formats.text import quoted
from authz.identity.person import Person, verify_sign_in
from authz.identity.provider import IdentityProvider
from authz.identity.settings import is_secure_url
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted, Unavailable
from capgate.console.settings import ConsoleSettings


class SignInAttempt(NamedTuple):
    """One sign-in that has begun. The browser keeps it, so that any replica can finish it."""

    state: str
    nonce: str
    verifier: str
    destination: str

    @classmethod
    def begin(cls, destination: str) -> Self:
        return cls(secrets.token_hex(16), secrets.token_urlsafe(16), secrets.token_urlsafe(48), destination)


class CodeFlow:
    def __init__(self, provider: IdentityProvider, settings: ConsoleSettings) -> None:
        self._provider, self._settings = provider, settings
        self._redirect_uri = f"{settings.url}/callback"

    async def authorization_url(self, attempt: SignInAttempt) -> str:
        # Without this, a provider that is away would leave the person on the browser's own error page.
        await self._provider.check_reachable()
        parameters = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": " ".join(dict.fromkeys(["openid", *self._settings.scopes])),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": create_s256_code_challenge(attempt.verifier),
            "code_challenge_method": "S256",
        }
        return str(add_params_to_uri(await self._endpoint("authorization_endpoint"), parameters))

    async def finish(self, attempt: SignInAttempt, answer: dict[str, str]) -> tuple[str, Person]:
        """The ID token and whose it is, from the query with which the provider sent the browser back."""
        if answer.get("iss", self._provider.settings.issuer) != self._provider.settings.issuer:
            raise NotPermitted("The answer is from another identity provider.")
        if "error" in answer or "code" not in answer:
            why = answer.get("error_description") or answer.get("error", "no code")
            raise NotPermitted(f"The identity provider did not sign you in: {quoted(why, 300)}.")
        token = await self._redeem(answer["code"], attempt.verifier)
        person = await verify_sign_in(self._provider, token, self._settings.client_id)
        if person.claims.get("nonce") != attempt.nonce:
            raise NotPermitted("The identity provider's token belongs to another sign-in.")
        return token, person

    async def provider_sign_out_url(self) -> str | None:
        """None if the provider has no such page, or is away."""
        try:
            endpoint = await self._endpoint("end_session_endpoint")
        except Unavailable:
            return None
        return str(add_params_to_uri(endpoint, {"client_id": self._settings.client_id}))

    async def _redeem(self, code: str, verifier: str) -> str:
        endpoint = await self._endpoint("token_endpoint")
        client = AsyncOAuth2Client(
            self._settings.client_id,
            self._settings.client_secret,
            token_endpoint_auth_method=await self._authentication_method(),
            redirect_uri=self._redirect_uri,
            verify=self._provider.tls,
        )
        try:
            async with asyncio.timeout(limits.PROVIDER_WAIT_SECONDS), client:
                tokens = await client.fetch_token(
                    endpoint, grant_type="authorization_code", code=code, code_verifier=verifier
                )
        except AuthlibBaseError as error:
            advice = (
                " Check `console.client_id` and `console.client_secret`." if error.error == "invalid_client" else ""
            )
            raise NotPermitted(
                f"The identity provider refused the sign-in: {quoted(str(error), 300)}.{advice}"
            ) from None
        except (TimeoutError, httpx2.HTTPError, ValueError):
            issuer = self._provider.settings.issuer
            raise Unavailable(f"The identity provider at {issuer} gave no answer. Try again in a moment.") from None
        if not isinstance(token := tokens.get("id_token"), str):
            raise NotPermitted("The identity provider sent no ID token. Allow the scope `openid` for the console.")
        return token

    async def _authentication_method(self) -> str:
        if self._settings.client_secret is None:
            return "none"
        offered = (await self._provider.metadata()).get("token_endpoint_auth_methods_supported")
        return "client_secret_basic" if not offered or "client_secret_basic" in offered else "client_secret_post"

    async def _endpoint(self, name: str) -> str:
        url = (await self._provider.metadata()).get(name)
        if not (isinstance(url, str) and is_secure_url(url)):
            raise Unavailable(f"The identity provider names no https URL as its `{name}`. Check `identity.issuer`.")
        return url
