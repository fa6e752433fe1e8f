"""Sending a config's policy to authz."""

import json
import os
from pathlib import Path

from authz.client.connection import Connection
from authz.config.file import POLICY_SECTIONS, Config
from authz.config.state import named_store
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.tools import Pins
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, Problem, Refused

_ORIGIN = "From "
"""Begins the comment on a version that an embedded start applied. The config's path follows."""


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


async def adopt_policy(connection: Connection, config: Config, pins: Pins) -> None:
    """For an embedded start: puts the config's policy in force, unless that would replace another config's."""
    comment = f"{_ORIGIN}{config.path.resolve()}"
    if not config.data.get("store") and config.data.get("profiles") is not None:
        await apply_policy(connection, config, pins, comment=comment)  # The store is this config's own.
        return
    newest = await _newest_replaceable(connection, config)
    while True:
        try:
            await apply_policy(connection, config, pins, comment=comment, replaces=newest)
            return
        except Refused:
            tried, newest = newest, await _newest_replaceable(connection, config)
            if newest == tried:
                raise  # The cause was not that another start came first.


async def _newest_replaceable(connection: Connection, config: Config) -> int:
    """The version in force. Raises a ConfigError if it is not this config's to replace."""
    listed = (await connection.operator.ListPolicies(pb.ListPoliciesRequest())).policies
    if not (versions := sorted(listed, key=lambda each: each.version, reverse=True)):
        return 0
    in_force = (await connection.operator.GetPolicy(pb.GetPolicyRequest(version=versions[0].version))).policy
    if json.loads(in_force.policy_json) == policy_sections(config):
        return in_force.version
    if config.data.get("profiles") is None:
        raise config.error([Problem((), "There are no `profiles` here. Name the config that has them.")])
    origins = (each.comment.removeprefix(_ORIGIN) for each in versions if each.comment.startswith(_ORIGIN))
    origin = next((path for path in origins if Path(path).is_absolute()), None)
    if origin and _shares_store(config, Path(origin)):
        raise ConfigError(
            f"{config.name}: its store holds the policy of {origin}, whose sessions would be judged by this one. "
            "Give each config its own `store:`, or remove that key."
        )
    return in_force.version


def _shares_store(config: Config, path: Path) -> bool:
    """Whether `path` is another config on the same store. It is not after a rename, or if the store was copied too."""
    if not os.path.exists(path) or path.samefile(config.path):  # noqa: PTH110 - never raises
        return False
    try:
        other = Config(path)
        ours, theirs = named_store(config), named_store(other)
    except ConfigError:
        return True  # It may be in the middle of an edit.
    if theirs is None:
        return isinstance(ours, Path) and ours.resolve().is_relative_to(other.state_path.resolve())
    if isinstance(ours, Path) and isinstance(theirs, Path):
        return ours.resolve() == theirs.resolve()
    return isinstance(ours, str) and isinstance(theirs, str)  # Two URLs can spell one database in many ways.
