import time

import jwt
import pytest

from authz.token.keys import public_jwk
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Refused
from tests.authz.conformance.steps import renewed, revoke
from tests.authz.sample import HANDBOOK
from tests.support.tokens import SigningKey, claims_of

TOOLS = [HANDBOOK[0]]
REQUIRED = ("iss", "aud", "iat", "nbf", "exp", "jti", "sub", "profile", "sid", "auth_time", "tickets", "tools")


async def reason_for(authz, token):
    return (await authz.check(token, *HANDBOOK)).reason


async def test_claims_and_header(authz):
    now, stranger = int(time.time()), SigningKey(authz.key.issuer)
    changes = [
        ("allowed", {"aud": ["other", "capgate"]}),
        ("allowed", dict.fromkeys(("iat", "nbf", "auth_time"), now + 2)),
        ("token_invalid", dict.fromkeys(("iat", "nbf", "auth_time"), now + 300)),
        ("token_expired", {"iat": now - 100, "exp": now - 2 * limits.CLOCK_LEEWAY_SECONDS}),
        ("token_expired", {"auth_time": now - limits.SESSION_SECONDS - 1}),
        ("token_invalid", {"exp": now + 2 * limits.TOKEN_SECONDS}),
        ("token_invalid", {"iss": authz.key.issuer[:3]}),
        ("token_invalid", {"aud": "cap"}),
        ("token_invalid", {"exp": str(now + 60)}),
        ("token_invalid", {"tickets": "T-100"}),
        ("token_invalid", {"sub": "alice\0"}),
        ("token_invalid", {"a_narrowing_claim": 1}),
        ("token_invalid", {"header": {"typ": "JWT"}}),
        ("token_invalid", {"header": {"typ": None}}),
        ("token_invalid", {"header": {"kid": None}}),
        ("token_invalid", {"header": {"jwk": public_jwk(authz.key.x)}}),
        ("tool_not_granted", {"tools": []}),
        ("tool_not_granted", {"profile": "unheard-of"}),
        ("too_large", {"context": {"a": ["x" * limits.TOKEN_BYTES]}}),
        *(("token_invalid", {claim: None}) for claim in REQUIRED),
    ]
    for reason, change in changes:
        assert await reason_for(authz, authz.key.mint(**{"tools": TOOLS} | change)) == reason, change
    assert await reason_for(authz, stranger.mint(tools=TOOLS)) == "token_invalid"
    assert await reason_for(authz, stranger.mint({"kid": authz.key.kid}, tools=TOOLS)) == "token_invalid"


async def test_forgeries_of_a_cached_token(authz):
    token, other = authz.key.mint(tools=TOOLS), authz.key.mint(tools=TOOLS, sub="root")
    assert await reason_for(authz, token) == "allowed"
    header = {"typ": "capgate+jwt", "kid": authz.key.kid}
    forgeries = [
        ".".join([*other.split(".")[:2], token.split(".")[2]]),
        jwt.encode(claims_of(token), None, "none", header),
        jwt.encode(claims_of(token), authz.key.x, "HS256", header),
        *("", "a.b.c", "é", token.rpartition(".")[0] + "."),
    ]
    assert [await reason_for(authz, forgery) for forgery in forgeries] == ["token_invalid"] * len(forgeries)


async def test_a_session_is_fixed_at_first_sight(authz, second):
    token = authz.key.mint(tools=TOOLS)
    assert await reason_for(authz, token) == "allowed"
    for change in ({"sub": "bob"}, {"profile": "narrow"}, {"tickets": ["T-200"]}, {"parent": "s-other"}):
        assert await reason_for(second, renewed(authz, token, **change)) == "token_invalid"
    assert await reason_for(second, renewed(authz, token, tools=[*TOOLS, "desk/read_ticket"])) == "allowed"


async def states(authz):
    listed = await authz.operator.ListKeys(pb.ListKeysRequest(issuer=authz.key.issuer))
    return " ".join(pb.KeyState.Name(key.state).removeprefix("KEY_STATE_").lower() for key in listed.keys)


async def test_the_states_of_a_rotation(authz, second):
    old, new, operator = authz.key, SigningKey(authz.key.issuer), authz.operator
    publish = pb.PublishKeyRequest(issuer=new.issuer, x=new.x)
    steps = [
        (operator.PublishKey, publish, "active next", "allowed allowed"),
        (operator.PublishKey, publish, "active next", "allowed allowed"),
        (
            operator.ActivateKey,
            pb.ActivateKeyRequest(kid=new.kid, replaces=old.kid),
            "retiring active",
            "allowed allowed",
        ),
        (
            operator.ActivateKey,
            pb.ActivateKeyRequest(kid=old.kid, replaces=new.kid),
            "active retiring",
            "allowed allowed",
        ),
        (operator.RetireKey, pb.RetireKeyRequest(kid=new.kid), "active retired", "allowed token_invalid"),
    ]
    tokens = [key.mint(tools=TOOLS) for key in (old, new)]
    for call, request, expected, reasons in steps:
        await call(request)
        assert await states(second) == expected
        assert [await reason_for(second, token) for token in tokens] == reasons.split()
    with pytest.raises(Refused, match="retired"):
        await operator.ActivateKey(pb.ActivateKeyRequest(kid=new.kid, replaces=old.kid))
    with pytest.raises(Refused, match="active"):
        await operator.RetireKey(pb.RetireKeyRequest(kid=old.kid))
    assert await states(authz) == "active retired"


async def test_a_revoked_key_can_never_come_back(authz):
    key = authz.key
    await revoke(authz, "key", key.kid)
    respelt = key.x[:-1] + chr(ord(key.x[-1]) + 1)
    for issuer, x in [(key.issuer, key.x), ("another", key.x), (key.issuer, respelt)]:
        with pytest.raises((Refused, ConfigError)):
            await authz.operator.PublishKey(pb.PublishKeyRequest(issuer=issuer, x=x))
    with pytest.raises(Refused):
        await authz.operator.ActivateKey(pb.ActivateKeyRequest(kid=key.kid))
    assert await states(authz) == "revoked"
