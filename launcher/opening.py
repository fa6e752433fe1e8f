"""From a grant to a session that authz knows, with its first token."""

import math
from dataclasses import dataclass, replace

from authz.common import ijson, platform
from authz.common.errors import ConfigError, NotFound
from authz.common.ijson import JsonObject
from authz.policy.model import Profile
from authz.token.claims import Claims
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import GetPolicyVersionRequest
from launcher.enforcement import Ability, require_enforceable
from launcher.grant import Grant
from launcher.host import Launcher
from launcher.inspection import verified_claims
from launcher.minting import SessionTokens, fetch_terms


@dataclass(frozen=True)
class Use:
    """How a session will be run."""

    command: str
    abilities: Ability = Ability.NONE


@dataclass(frozen=True)
class Admission:
    """A session that has a token, and has not yet been opened."""

    tokens: SessionTokens
    profiles: dict[str, Profile]
    """By name: its own first, then its ancestors'."""
    deadline: float
    """When the first `duration` among those runs out."""


async def admit(
    launcher: Launcher, grant: Grant, use: Use, parent: Claims | None = None, ttl: int | None = None
) -> Admission:
    grant = grant.under(parent) if parent else grant
    if grant.profile is None:
        raise ConfigError("A session needs a profile. Name one with --profile.")
    if grant.principal is None:
        if not launcher.embedded:
            raise ConfigError("With a shared authz, a session must say whom it acts for. Name a --principal.")
        grant = replace(grant, principal=platform.os_user())
    assert grant.profile is not None
    terms = await fetch_terms(launcher.connection, grant.profile)
    grant.require_tools_among(terms.tools)
    profiles = {grant.profile: terms.profile}
    require_enforceable(profiles, use.command, use.abilities)

    deadline, ancestor = math.inf, parent.sid if parent else ""
    while ancestor:
        record = (await launcher.connection.operator.GetSession(pb.GetSessionRequest(session=ancestor))).session
        profile = profiles[record.profile] = (await fetch_terms(launcher.connection, record.profile)).profile
        deadline = min(deadline, _deadline(profile, record.started.ToMilliseconds() / 1000))
        ancestor = record.parent
    # An ancestor's own host starts its turns.
    require_enforceable(profiles, use.command, use.abilities | Ability.TURNS)

    tokens = SessionTokens(launcher.connection, launcher.keys, grant, parent, ttl)
    await tokens.begin(terms)
    return Admission(tokens, profiles, min(deadline, _deadline(terms.profile, tokens.started)))


async def record_session(launcher: Launcher, token: str, runtime: JsonObject) -> None:
    """Opens the session, or says anew how it runs."""
    await launcher.connection.operator.OpenSession(pb.OpenSessionRequest(token=token, runtime_json=ijson.dump(runtime)))


def unsandboxed(use: Use) -> JsonObject:
    """The runtime of a session whose agent, if it has one, was started by someone else."""
    return {"command": use.command, "sandboxed": False, "user": platform.os_user()}


async def mint(launcher: Launcher, grant: Grant, ttl: int | None = None, parent_token: str | None = None) -> str:
    """One token, of a session that no launcher attends. It ends at its `exp`, or by a revocation."""
    use = Use("capgate token mint")
    if launcher.embedded and not await _has_policy(launcher):
        await launcher.adopt_config()
    parent = None if parent_token is None else await _seen_parent(launcher, parent_token)
    token = await (await admit(launcher, grant, use, parent, ttl)).tokens.current()
    await record_session(launcher, token, unsandboxed(use))
    return token


async def _has_policy(launcher: Launcher) -> bool:
    return bool((await launcher.connection.decisions.GetPolicyVersion(GetPolicyVersionRequest())).version)


async def _seen_parent(launcher: Launcher, token: str) -> Claims:
    parent = await verified_claims(launcher.connection, token, "The parent's token")
    try:
        await launcher.connection.operator.GetSession(pb.GetSessionRequest(session=parent.sid))
    except NotFound:
        await record_session(launcher, token, {})  # Minted elsewhere, and not used yet.
    return parent


def _deadline(profile: Profile, started: float) -> float:
    return started + (profile.budget.duration or math.inf)
