"""From a scope to a session that authz knows, with its first token."""

import json
import logging
import math
from dataclasses import dataclass, replace

from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.times import format_duration
from authz.policy.model import Profile
from authz.system import platform
from authz.token.claims import Claims
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound
from launcher.enforcement import Ability, Profiles, require_enforceable
from launcher.host import Launcher
from launcher.inspection import verified_claims
from launcher.minting import SessionTokens, fetch_terms
from launcher.scope_request import ScopeRequest

log = logging.getLogger(__name__)

_MINT = "capgate token mint"


@dataclass(frozen=True)
class Hosting:
    """How a session will be run."""

    command: str
    abilities: Ability = Ability.NONE
    starts_agent: bool = False
    takes_late_tools: bool = False
    """Its client hears of changes to the list of tools, so the session need not wait for a slow server."""


@dataclass(frozen=True)
class PreparedSession:
    """A session that has a token, and has not yet been opened."""

    tokens: SessionTokens
    profiles: Profiles
    deadline: float
    """When the first of those profiles' `duration` budgets runs out."""


async def admit(
    launcher: Launcher, asked: ScopeRequest, use: Hosting, parent: Claims | None = None, ttl: int | None = None
) -> PreparedSession:
    asked = asked.under(parent) if parent else asked
    if (name := asked.profile) is None:
        raise ConfigError("A session needs a profile. Name one with --profile.")
    if asked.principal is None:
        if not launcher.embedded:
            raise ConfigError("With a shared authz, a session must say whom it acts for. Name a --principal.")
        asked = replace(asked, principal=platform.os_user())
    terms = await fetch_terms(launcher.connection, name)
    asked.require_tools_among(terms.tools)
    _check_ttl(ttl, name, terms.profile)
    profiles = [(name, terms.profile)]
    require_enforceable(profiles, use.command, use.abilities)

    deadline, ancestor = math.inf, parent.sid if parent else ""
    while ancestor:
        record = (await launcher.connection.operator.GetSession(pb.GetSessionRequest(session=ancestor))).session
        profile = (await fetch_terms(launcher.connection, record.profile)).profile
        profiles.append((record.profile, profile))
        deadline = min(deadline, deadline_of(profile, record.started.ToMilliseconds() / 1000))
        ancestor = record.parent
    # An ancestor's turns are started by its own host, so this command need not be able to.
    require_enforceable(profiles, use.command, use.abilities | Ability.TURNS)

    tokens = SessionTokens(launcher.connection, launcher.keys, asked, parent, ttl)
    await tokens.begin(terms)
    return PreparedSession(tokens, profiles, min(deadline, deadline_of(terms.profile, tokens.started)))


async def record_session(launcher: Launcher, token: str, runtime: JsonObject) -> None:
    """Opens the session in authz or, if it is open, updates the record of how it runs."""
    if runtime.get("command") != _MINT:  # A minted token is used at some other tool server.
        runtime = runtime | {"servers": servers_digest(launcher.config)}
    await launcher.connection.operator.OpenSession(pb.OpenSessionRequest(token=token, runtime_json=ijson.dump(runtime)))


def servers_digest(config: Config) -> str:
    """Lets `policy apply` tell whether a session runs with the `servers` that the file has now."""
    return ijson.digest(config.data.get("servers"))[-12:]


def first_runtime(use: Hosting, admission: PreparedSession) -> JsonObject:
    """How the session runs, as far as is known at its opening. Starting an agent records the rest."""
    if use.starts_agent or any(profile.sandbox for _, profile in admission.profiles):
        return {"command": use.command}
    return {"command": use.command, "sandboxed": False, "user": platform.os_user()}


async def mint(launcher: Launcher, asked: ScopeRequest, ttl: int | None = None, parent_token: str | None = None) -> str:
    """The one token of a new session, which nothing renews. The session ends at its `exp`, or by a revocation."""
    use = Hosting(_MINT)
    if launcher.embedded:
        await _ensure_policy(launcher)
    parent = None if parent_token is None else await _seen_parent(launcher, parent_token)
    admission = await admit(launcher, asked, use, parent, ttl)
    token = await admission.tokens.current()
    await record_session(launcher, token, first_runtime(use, admission))
    return token


async def _ensure_policy(launcher: Launcher) -> None:
    """Applies the config's policy only if there is none, since live sessions may be under the one in force."""
    try:
        in_force = (await launcher.connection.operator.GetPolicy(pb.GetPolicyRequest())).policy
    except NotFound:
        await launcher.adopt_config()
        return
    if json.loads(in_force.policy_json) != policy_sections(launcher.config):
        log.warning(
            "The policy in force differs from %s. To use that, run `capgate policy apply`.", launcher.config.name
        )


async def _seen_parent(launcher: Launcher, token: str) -> Claims:
    parent = await verified_claims(launcher.connection, token, "The parent's token")
    try:
        await launcher.connection.operator.GetSession(pb.GetSessionRequest(session=parent.sid))
    except NotFound:
        await record_session(launcher, token, {})  # The token was minted elsewhere, and has not been used.
    return parent


def _check_ttl(ttl: int | None, name: str, profile: Profile) -> None:
    """A `ttl` that the profile states is a ceiling. One that it leaves out is only a default."""
    stated = "ttl" in profile.model_fields_set
    if ttl and ttl > (most := profile.ttl if stated else limits.TOKEN_SECONDS):
        raise ConfigError(
            f"A token{f' of profile {quoted(name)}' if stated else ''} lives {format_duration(most)} at most. "
            "Give a shorter --ttl; `run`, `mcp` and `capgate.session` renew theirs."
        )


def deadline_of(profile: Profile, started: float) -> float:
    return started + (profile.budget.duration or math.inf)
