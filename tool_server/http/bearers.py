"""From a request's bearer token to a capability token that authz has verified."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from authz.client import Connection
from authz.client.wire import seconds_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import CapgateError, Unavailable
from authz.vocabulary.reasons import Reason
from tool_server.granted_tools import TokenRefused, list_granted
from tool_server.hooks import TokenSource
from tool_server.http.exchange import TokenExchange


@dataclass(frozen=True)
class Bearer(TokenSource):
    """The capability token on which a request is decided."""

    token: str = field(repr=False)
    expires: float
    exchange_again: Callable[[], Awaitable[str | None]] | None = field(default=None, repr=False)
    """Set if the request brought the provider's token. It gives a current token of the same session, if it can."""

    async def current(self) -> str:
        return self.token


Verified = tuple[Bearer, pb.ListToolsResponse]


async def verify_bearer(connection: Connection, exchange: TokenExchange | None, token: str) -> Verified:
    """Raises TokenRefused, NotPermitted or Unavailable. Only authz can tell whether a token is a capability token."""
    if exchange and exchange.knows(token):
        try:
            return await _exchanged(connection, exchange, token)
        except TokenRefused:
            if not exchange.knows(token):
                raise  # It was the launcher that refused.
            exchange.forget(token)  # The key or the session may have been replaced.
            return await _exchanged(connection, exchange, token)
    try:
        listing = await _listing(connection, token)
    except TokenRefused as as_capability:
        if exchange is None or as_capability.reason is not Reason.TOKEN_INVALID:
            raise
        try:
            return await _exchanged(connection, exchange, token)
        except TokenRefused as refused:
            raise TokenRefused(
                refused.reason, f"{refused} If it is meant as a Capgate token: {as_capability}"
            ) from None
    return Bearer(token, seconds_of(listing.token_expires)), listing


async def _exchanged(connection: Connection, exchange: TokenExchange, access_token: str) -> Verified:
    token = (await exchange.current(access_token)).token
    listing = await _listing(connection, token)
    again = partial(_token_of_session, exchange, access_token, listing.session)
    return Bearer(token, seconds_of(listing.token_expires), again), listing


async def _token_of_session(exchange: TokenExchange, access_token: str, session: str) -> str | None:
    with suppress(CapgateError):
        if (exchanged := await exchange.current(access_token)).session == session:
            return exchanged.token
    return None


async def _listing(connection: Connection, token: str) -> pb.ListToolsResponse:
    try:
        return await list_granted(connection, token)
    except TokenRefused:
        raise
    except CapgateError:
        raise Unavailable("The authorization service gave no answer.") from None
