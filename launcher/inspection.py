"""Reading a token that someone hands us. Only authz can say whether it is valid."""

import base64
import json
import re
from typing import NamedTuple

import msgspec

from authz.client import Connection
from authz.client.wire import REASONS
from authz.formats.ijson import JsonObject
from authz.token.claims import Claims
from authz.v1.decision_pb2 import ListToolsRequest
from authz.vocabulary.errors import ConfigError, Refused
from authz.vocabulary.reasons import Reason, denial_text

_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)


class Unverified(NamedTuple):
    token: str
    header: JsonObject
    claims: JsonObject


class TokenStatus(NamedTuple):
    reason: Reason
    message: str


def parse_token(text: str, source: str) -> Unverified:
    """Takes a token as it was pasted: wrapped over lines, in quotes, or after `Bearer`. Errors never quote it."""
    token = "".join(re.sub(r"^bearer\s", "", text.strip().strip("\"'"), flags=re.IGNORECASE).split())
    try:
        parts = token.split(".")[:2] if _JWT.fullmatch(token) else ()
        header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in parts)
    except (ValueError, RecursionError):
        header = claims = None
    if not (isinstance(header, dict) and isinstance(claims, dict)):
        raise ConfigError(f"{source}: this is not a token. It should hold what `capgate token mint` printed, alone.")
    return Unverified(token, header, claims)


async def verdict_on(connection: Connection, token: str) -> TokenStatus:
    """Asks authz, which checks the signature, the times, the key's state and the revocations."""
    answer = await connection.decisions.ListTools(ListToolsRequest(token=token))
    reason = REASONS.from_wire.get(answer.reason, Reason.UNAVAILABLE)
    before, after = denial_text(reason, "\0").split("\0")  # The words around the cause are meant for an agent.
    return TokenStatus(reason, answer.message.removeprefix(before).removesuffix(after))


async def verified_claims(connection: Connection, token: str, what: str) -> Claims:
    verdict = await verdict_on(connection, token)
    if verdict.reason is not Reason.ALLOWED:
        raise Refused(
            f"{what} was refused ({verdict.reason}). {verdict.message} Give a current token of a live session."
        )
    return msgspec.convert(parse_token(token, what).claims, Claims)
