"""Applying and reading the policy."""

import asyncio
import json
from typing import Any

from authz.client.wire import timestamp
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.locks import ADMINISTRATION
from authz.decision.reuse import end_lapsed
from authz.decision.unit_of_work import UnitOfWork
from authz.formats import ijson
from authz.formats.text import quoted, visible
from authz.formats.tools import Pins
from authz.lint.hazards import find_hazards
from authz.policy.policy import Policy, UnsoundPolicy
from authz.store import authority as tables
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound, Refused, did_you_mean
from authz.vocabulary.reasons import Denial

_NO_POLICY = "No policy is in force. Run `capgate policy apply`."


async def apply_policy(engine: Engine, caller: Caller, request: pb.ApplyPolicyRequest) -> pb.ApplyPolicyResponse:
    try:
        policy = await asyncio.get_running_loop().run_in_executor(engine.threads, _compile, request)
    except UnsoundPolicy as unsound:
        problems = [pb.PolicyProblem(path=map(str, at), message=message) for at, message in unsound.problems]
        return pb.ApplyPolicyResponse(version=engine.authority.policy.version, problems=problems)
    sections, pins = ijson.dump(policy.sections).decode(), ijson.dump(policy.pins).decode()
    pins_digest = ijson.digest(policy.pins)

    def put_in_force(work: UnitOfWork) -> pb.ApplyPolicyResponse:
        work.begin(caller, ADMINISTRATION)
        current = tables.read_policy(work.tx)
        version = current.version if current else 0
        if request.HasField("replaces") and request.replaces != version:
            raise Refused(f"Someone applied version {version} meanwhile. Look at the changes again.")
        if current and current.policy == sections and ijson.digest(json.loads(current.pins)) == pins_digest:
            return pb.ApplyPolicyResponse(version=version)
        comment = visible(request.comment[: limits.KIB])
        tables.add_policy(work.tx, tables.StoredPolicy(version + 1, work.now, caller.actor, comment, sections, pins))
        digest = ijson.digest([sections, pins])
        work.record_operator(caller, "policy_apply", {"version": version + 1, "comment": comment, "digest": digest})
        return pb.ApplyPolicyResponse(version=version + 1, changed=True)

    response = await engine.write(put_in_force)
    if response.changed:
        await engine.write(end_lapsed)
    return response


def get_policy(work: UnitOfWork, _: Caller, request: pb.GetPolicyRequest) -> pb.GetPolicyResponse:
    if (stored := tables.read_policy(work.tx, request.version)) is None:
        raise NotFound(f"The policy has no version {request.version}." if request.version else _NO_POLICY)
    return pb.GetPolicyResponse(policy=_message(stored))


def list_policies(work: UnitOfWork, _: Caller, __: pb.ListPoliciesRequest) -> pb.ListPoliciesResponse:
    return pb.ListPoliciesResponse(policies=map(_message, tables.list_policies(work.tx)))


def get_profile(work: UnitOfWork, _: Caller, request: pb.GetProfileRequest) -> pb.GetProfileResponse:
    policy, name = work.authority.policy, request.profile
    if not policy.version:
        raise NotFound(_NO_POLICY)
    if name not in policy.profiles:
        advice = did_you_mean(name, policy.profiles) or f" It has: {', '.join(policy.profiles) or 'none'}."
        raise ConfigError(f"The policy in force has no profile {quoted(name)}.{advice}")
    # A launcher of an earlier release refuses a key that it does not know. Only authz has a use for these.
    written = policy.sections["profiles"][name]
    profile = {key: value for key, value in written.items() if key not in ("when", "mode", "other_tools")}
    return pb.GetProfileResponse(
        profile_json=ijson.dump(profile),
        tools=policy.tools_of(name),
        audience=work.verifier.audience,
    )


def _compile(request: pb.ApplyPolicyRequest) -> Policy:
    try:
        sections = ijson.parse_object(request.policy_json, limits.GRPC_MESSAGE_BYTES, "The policy's sections")
    except Denial as denial:
        raise ConfigError(denial.cause) from None
    policy = Policy(sections, _read_pins(request.pins_json))
    if hazards := list(find_hazards(policy)):
        raise UnsoundPolicy(hazards)
    return policy


def _read_pins(data: bytes) -> Pins:
    # Not I-JSON: real schemas have bounds such as 2^63 - 1.
    try:
        pins: Any = json.loads(data or b"{}")
        ijson.digest(pins)
        if all(isinstance(definition, dict) for tools in pins.values() for definition in tools.values()):
            return dict(pins)
    except (ValueError, AttributeError, RecursionError):
        pass
    raise ConfigError("The pinned definitions are malformed. Record them again with `capgate pin`.")


def _message(stored: tables.StoredPolicy) -> pb.PolicyVersion:
    return pb.PolicyVersion(
        version=stored.version,
        applied=timestamp(stored.applied),
        actor=stored.actor,
        comment=stored.comment,
        policy_json=stored.policy.encode(),
        pins_json=stored.pins.encode(),
    )
