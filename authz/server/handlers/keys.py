"""Publishing keys, and moving them through their states."""

import base64
import re
from dataclasses import replace

from authz.client.wire import EnumMap, timestamp
from authz.core.session_validity import RevocationTarget
from authz.decision.caller import Caller
from authz.decision.locks import ADMINISTRATION
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.text import quoted
from authz.server.handlers.inputs import name_of
from authz.store import authority as tables
from authz.token.keys import TRANSITIONS, VERIFYING, KeyState, TrustedKey, base64url, thumbprint
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound, Refused

_STATES = EnumMap(KeyState, pb.KeyState)


def publish_key(work: UnitOfWork, caller: Caller, request: pb.PublishKeyRequest) -> pb.PublishKeyResponse:
    work.begin(caller, ADMINISTRATION)
    issuer, x = name_of(request.issuer, "issuer"), request.x
    _check_may_sign(work, caller, issuer)
    # Only the canonical spelling is taken, or a revoked key could come back under another kid.
    if not re.fullmatch(r"[\w-]{43}", x, re.ASCII) or base64url(base64.urlsafe_b64decode(x + "=")) != x:
        raise ConfigError("`x` is not an Ed25519 public key. Send its 32 bytes in base64url, with no padding.")
    key = work.authority.keys.get(thumbprint(x))
    if key is None:
        key = TrustedKey(thumbprint(x), issuer, x, KeyState.NEXT, work.now)
        tables.put_key(work.tx, key)
        work.record_operator(caller, "key_publish", {"kid": key.kid, "issuer": issuer})
    elif key.issuer != issuer:
        raise Refused(f"Key {key.kid} belongs to the issuer {quoted(key.issuer)}. Make a new key.")
    elif key.state_at(work.now) not in VERIFYING:
        raise Refused(f"Key {key.kid} is {key.state_at(work.now)}, and can never come back. Make a new key.")
    return pb.PublishKeyResponse(key=_message(key, work.now))


def activate_key(work: UnitOfWork, caller: Caller, request: pb.ActivateKeyRequest) -> pb.ActivateKeyResponse:
    work.begin(caller, ADMINISTRATION)
    key = key_named(work, request.kid)
    _check_may_sign(work, caller, key.issuer)
    if key.state is not KeyState.ACTIVE:
        siblings = [each for each in work.authority.keys.values() if each.issuer == key.issuer and each != key]
        active = next((each for each in siblings if each.state is KeyState.ACTIVE), None)
        if (active.kid if active else "") != request.replaces:
            now_active = f"key {active.kid}" if active else "no key"
            raise Refused(f"The issuer's keys changed meanwhile: {now_active} is active. See `capgate keys list`.")
        if active:
            # It may have signed a token just now, and that token may have the longest life that is allowed.
            last_expiry = work.now + limits.TOKEN_SECONDS + 2 * limits.CLOCK_LEEWAY_SECONDS
            move(work, active, KeyState.RETIRING, retires=last_expiry)
        for unused in (each for each in siblings if each.state is KeyState.NEXT):
            move(work, unused, KeyState.RETIRED, retires=work.now)
        key = move(work, key, KeyState.ACTIVE, activated=work.now, retires=None)
        work.record_operator(
            caller, "key_activate", {"kid": key.kid, "issuer": key.issuer, "replaces": request.replaces}
        )
    return pb.ActivateKeyResponse(key=_message(key, work.now))


def retire_key(work: UnitOfWork, caller: Caller, request: pb.RetireKeyRequest) -> pb.RetireKeyResponse:
    work.begin(caller, ADMINISTRATION)
    key = key_named(work, request.kid)
    caller.check_issuer(key.issuer)
    if key.state_at(work.now) is not KeyState.RETIRED:
        key = move(work, key, KeyState.RETIRED, retires=work.now)
        work.record_operator(caller, "key_retire", {"kid": key.kid, "issuer": key.issuer})
    return pb.RetireKeyResponse(key=_message(key, work.now))


def list_keys(work: UnitOfWork, _: Caller, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
    keys = tables.read_keys(work.tx).values()
    return pb.ListKeysResponse(keys=[_message(key, work.now) for key in keys if request.issuer in ("", key.issuer)])


def key_named(work: UnitOfWork, kid: str) -> TrustedKey:
    if kid not in work.authority.keys:
        raise NotFound(f"There is no key {quoted(kid)}. `capgate keys list` shows them.")
    return work.authority.keys[kid]


def move(work: UnitOfWork, key: TrustedKey, state: KeyState, **times: float | None) -> TrustedKey:
    if state not in TRANSITIONS[current := key.state_at(work.now)]:
        raise Refused(f"Key {key.kid} is {current}, and cannot become {state}. `capgate keys rotate` makes a new key.")
    moved = replace(key, state=state, **times)  # type: ignore[arg-type]
    tables.put_key(work.tx, moved)
    return moved


def _check_may_sign(work: UnitOfWork, caller: Caller, issuer: str) -> None:
    caller.check_issuer(issuer)
    if (revocation := work.authority.revocations.get((RevocationTarget.ISSUER, issuer))) and revocation.block:
        raise Refused(
            f"The issuer {quoted(issuer)} is blocked. The security team can lift that with `capgate unblock`."
        )


def _message(key: TrustedKey, now: float) -> pb.Key:
    return pb.Key(
        kid=key.kid,
        issuer=key.issuer,
        state=_STATES.to_wire[key.state_at(now)],
        x=key.x,
        created=timestamp(key.created),
        activated=timestamp(key.activated),
        retires=timestamp(key.retires),
        last_used=timestamp(key.last_used),
    )
