"""Sending a config's policy to authz."""

from authz.client.connection import Connection
from authz.common import ijson
from authz.common.config import POLICY_SECTIONS, Config
from authz.common.errors import Problem
from authz.common.ijson import JsonObject
from authz.common.tools import Pins
from authz.v1 import operator_pb2 as pb


def policy_sections(config: Config) -> JsonObject:
    """An empty section is left out. But no `issuers` means any issuer, so an empty one stays, to be refused."""
    written = {name: config.data[name] for name in POLICY_SECTIONS if name in config.data}
    return {name: value for name, value in written.items() if value is not None or name == "issuers"}


async def apply_policy(
    connection: Connection,
    config: Config,
    pins: Pins,
    sections: JsonObject | None = None,
    comment: str = "",
    replaces: int | None = None,
) -> pb.ApplyPolicyResponse:
    """The config's policy, or `sections`. Raises a ConfigError, with file and line, if authz finds it unsound."""
    request = pb.ApplyPolicyRequest(
        policy_json=ijson.dump(policy_sections(config) if sections is None else sections),
        pins_json=ijson.dump(pins),
        comment=comment,
        replaces=replaces,
    )
    response = await connection.operator.ApplyPolicy(request)
    if response.problems:
        raise config.error(Problem(tuple(problem.path), problem.message) for problem in response.problems)
    return response
