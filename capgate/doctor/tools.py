"""The servers, the policy and authz. It needs no model, and pins, applies and calls nothing."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

from authz.client import Connection
from authz.client.embedded import connect
from authz.client.own_certificate import own_certificate
from authz.client.policy import policy_sections
from authz.client.settings import authz_settings, configured_endpoint
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.roles import Role
from authz.formats.schemas import schema_fault
from authz.formats.tools import Pins, tools_among
from authz.formats.values import object_at
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import CapgateError, ConfigError, NotFound, NotPermitted
from authz.vocabulary.reasons import Reason
from capgate.doctor.certificates import check_certificates
from capgate.doctor.diagnosis import Diagnosis, Status, failure
from capgate.policy.check import policy_notices
from capgate.policy.loading import load_policy
from launcher.inspection import verdict_on
from launcher.keyring import KeyRing
from launcher.server_hook import ServerHook
from tool_server.changes import PinChange, alike, changes
from tool_server.lockfile import read_pins
from tool_server.pinning import check_names, discover
from tool_server.settings import server_settings

Verdict = tuple[Status, str, str]

_MEND = "Correct the file, at the line given."
_ENFORCE = "`capgate policy observed` lists what enforcing would stop. Then remove `mode: observe`."
_DIFF_LINES = 12


async def check_tools(config: Config) -> AsyncIterator[Diagnosis]:
    pins: Pins = {}
    try:
        servers, pins = server_settings(config), read_pins(config)
        found = await discover(config, servers, ServerHook(config))
        for name in servers:
            if name in found.errors:
                yield failure(f"server {name}", found.errors[name], f"Check servers.{name} in {config.name}.")
            elif name not in pins and configured_endpoint(config) and not policy_sections(config):
                count = len(tools_among(found.definitions[name]))
                detail = f"It lists {count} tools. Their pins come from authz: compare them with the policy's config."
                yield Diagnosis(f"server {name}", "ok", detail)
            else:
                yield _compare(name, found.definitions[name], pins.get(name))
        pins = found.definitions | pins
        check_names(config, servers, pins)
    except CapgateError as error:
        yield failure("servers", error, _MEND)
    yield _policy(config, pins)
    for finding in check_certificates(config):
        yield finding
    if not configured_endpoint(config) and (warning := _observing(policy_sections(config))):
        yield Diagnosis("mode", "warning", warning, _ENFORCE)
    try:
        async with connect(config) as connection:
            async for finding in _authz(config, connection):
                yield finding
    except CapgateError as error:
        fix = "Check `store:`, or with `authz.address` that `capgate serve authz` runs there and trusts `authz.cert`."
        yield failure("authz", error, fix)


def _compare(server: str, live: dict[str, JsonObject], pinned: dict[str, JsonObject] | None) -> Diagnosis:
    check, fix = f"server {server}", f"Review and record its tools: `capgate pin {server}`."
    tools = tools_among(live)
    if pinned is None:
        return Diagnosis(check, "warning", f"It lists {len(tools)} tools, which are not pinned yet.", fix)
    differences = list(changes({server: pinned}, {server: live}))
    if changed := [each for each in differences if each.kind != "new"]:
        summary = f"Changed or gone since they were pinned: {', '.join(each.name for each in changed)}."
        return Diagnosis(check, "fail", "\n".join([summary, *_short_diff(changed)]), fix)
    if new := [each.name for each in differences if not each.is_optional]:
        return Diagnosis(check, "warning", f"New, and hidden until they are pinned: {', '.join(new)}.", fix)
    if faults := [f"{name}: {fault}" for name, tool in tools.items() if (fault := schema_fault(tool["inputSchema"]))]:
        detail = "\n".join(["Hidden, since their schemas cannot be checked:", *faults])
        return Diagnosis(check, "warning", detail, "Tell the server's authors, or use another version of it.")
    more = f" `capgate pin {server}` would add: {', '.join(each.name for each in differences)}." if differences else ""
    return Diagnosis(check, "ok", f"It lists {len(tools)} tools, as pinned.{more}")


def _short_diff(changed: list[PinChange]) -> list[str]:
    lines = []
    for first, *others in alike(each for each in changed if each.live):
        lines.append(f"{first.name} and {len(others)} more:" if others else f"{first.name}:")
        lines += [f"{line[0]} {line[1:]}" for line in first.diff()]
    return lines if len(lines) <= _DIFF_LINES else [*lines[:_DIFF_LINES], "…"]


def _policy(config: Config, pins: Pins) -> Diagnosis:
    if not policy_sections(config):
        return Diagnosis("policy", "skipped", "This config has no profiles.")
    try:
        policy = load_policy(config, pins)
    except ConfigError as error:
        return failure("policy", error, _MEND)
    with suppress(CapgateError):  # An unreadable lock file is reported under `servers`.
        if notices := policy_notices(config):
            return Diagnosis("policy", "warning", "\n".join(notices), _MEND)
    return Diagnosis("policy", "ok", f"It loads. Profiles: {', '.join(policy.profiles) or 'none'}.")


def _observing(sections: JsonObject) -> str:
    """A warning that names the profiles under `mode: observe`, or nothing. The sections may be malformed."""
    names = [name for name, each in object_at(sections, "profiles").items() if object_at(each).get("mode") == "observe"]
    return f"Only observed, so the calls that they would deny or hold run: {', '.join(names)}." if names else ""


async def _authz(config: Config, connection: Connection) -> AsyncIterator[Diagnosis]:
    shared = configured_endpoint(config)
    where = f"At {', '.join(shared.addresses)}" if shared else "Embedded"
    if not shared and authz_settings(config).listen:
        where = "Embedded, on this config's store (to check the running service, use a client's config)"
    role = own_certificate(shared.tls).identity.role if shared and shared.tls else None
    if role == Role.AUTHZ:
        yield Diagnosis("authz", "skipped", "This is the certificate of authz itself. Ask with a client's config.")
        return
    try:
        caller = await connection.operator.GetCaller(pb.GetCallerRequest())
    except NotPermitted:
        if role != Role.CONSOLE:
            raise
        yield Diagnosis("authz", "ok", f"{where}. It answers. The console may ask no more until a person signs in.")
        return
    yield Diagnosis("authz", "ok", f"{where}. It answers, and knows this caller as {caller.role}.")
    for check, run in (("tokens", _refuses_a_forgery), ("policy in force", _in_force), ("signer", _signer)):
        try:
            if shared or run is not _in_force:
                yield Diagnosis(check, *await run(config, connection))
        except NotPermitted:
            yield Diagnosis(check, "skipped", f"The role {caller.role} may not ask.")
        except CapgateError as error:
            yield failure(check, error, "Check `signer:`." if run is _signer else "See the log of authz.")


async def _refuses_a_forgery(config: Config, connection: Connection) -> Verdict:
    answer = await verdict_on(connection, "made.up.token")
    if answer.reason is Reason.TOKEN_INVALID:
        return "ok", "A made-up token is refused.", ""
    return "fail", f"A made-up token was not refused as invalid. {answer.message}", "See the log of authz."


async def _in_force(config: Config, connection: Connection) -> Verdict:
    fix = "Run `capgate policy apply`."
    try:
        policy = (await connection.operator.GetPolicy(pb.GetPolicyRequest())).policy
    except NotFound:
        return "fail", "authz has no policy, so it allows nothing.", fix
    in_force = json.loads(policy.policy_json)
    observing = _observing(in_force)
    if (written := policy_sections(config)) and written != in_force:
        return "warning", f"Version {policy.version} differs from this config's. {observing}".strip(), fix
    if observing:
        return "warning", f"Version {policy.version}. {observing}", _ENFORCE
    return "ok", f"Version {policy.version}.", ""


async def _signer(config: Config, connection: Connection) -> Verdict:
    keys = KeyRing(config, connection)
    if (key := await keys.active()) is None:
        return "skipped", "There is no active key yet. The first session makes one.", ""
    if not await keys.holds(key):
        tls = connection.endpoint.tls
        is_operator = configured_endpoint(config) and tls and own_certificate(tls).identity.role != Role.LAUNCHER
        is_service = not configured_endpoint(config) and authz_settings(config).listen
        if (is_operator or is_service) and "signer" not in config.data:
            return "skipped", "This is no launcher's config, so it needs no signing key.", ""
        fix = "Restore it, or run `capgate keys rotate --take-over`."
        return "fail", f"The signer does not hold the active key, {key.kid}.", fix
    await keys.sign(key, b"capgate doctor")
    return "ok", f"It signs with the active key, {key.kid}.", ""
