"""What a token says."""

from typing import Annotated

import msgspec

from authz.vocabulary import limits

ALGORITHM = "EdDSA"
TOKEN_TYPE = "capgate+jwt"
DEFAULT_ISSUER = "capgate"

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=limits.NAME_CHARACTERS, pattern=r"\A[^\x00-\x1f\x7f]+\Z")]
ContextValue = str | int | float | bool
Attributes = dict[str, ContextValue | tuple[ContextValue, ...]]
"""What the launcher vouches for about the principal, such as groups or a manager."""


class Claims(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An unknown claim is refused: it might narrow the token in a way that this release would miss."""

    iss: Name
    aud: str | tuple[str, ...]
    iat: float
    nbf: float
    exp: float
    jti: Name
    sub: Name
    profile: Name
    sid: Name
    auth_time: float
    tickets: tuple[Name, ...]
    tools: tuple[Name, ...]
    context: dict[str, tuple[ContextValue, ...]] = {}
    parent: Name | None = None
    attributes: Attributes = {}


class Scope(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What one session was granted. It outlives the tokens that said it."""

    session: str
    issuer: str
    principal: str
    profile: str
    tickets: tuple[str, ...]
    tools: tuple[str, ...]
    context: dict[str, tuple[ContextValue, ...]] = {}
    started: float
    attributes: Attributes = {}
