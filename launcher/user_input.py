"""Grants that need the user's input (`chosen`, `typed`), under a command that has no way to pass it on."""

import json
import logging
from collections.abc import Collection, Sequence

from authz.client.policy import policy_sections
from authz.formats.text import quoted
from authz.policy.constraints import Constraint
from authz.policy.model import Grant
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError
from launcher.session import LiveSession

log = logging.getLogger(__name__)

_ADVICE = {
    "chosen": "Use `run --chosen VALUE`, Pi's RPC mode, or `Session.start_turn(chosen=...)` in Python.",
    "typed": "Use `run --agent pi` in print, JSON or RPC mode, or `Session.start_turn(prompt=...)` in Python.",
}


async def check_user_input(session: LiveSession, supplied: Collection[str] = ()) -> None:
    """Warns of each grant that can allow no call, and raises if that leaves the session with none.

    `supplied` names the constraints that the command can meet. The session must have no parent.
    """
    launcher, (name, _) = session.launcher, session.profiles[0]
    answer = await launcher.connection.operator.GetProfile(pb.GetProfileRequest(profile=name))
    grants = json.loads(answer.profile_json)["tools"]
    missing = _ADVICE.keys() - set(supplied)
    problems = [
        f"Profile {quoted(name)} grants {quoted(tool)} only with a value that is `{kind}`, "
        f"which `{session.use.command}` cannot supply here. {_ADVICE[kind]}"
        for tool, written in grants.items()
        if (kind := _blocking_input(written, missing))
    ]
    # With a shared authz, another program may start this session's turns, or the policy may change.
    is_enforced = launcher.embedded and policy_sections(launcher.config)["profiles"][name].get("mode") != "observe"
    if is_enforced and problems and len(problems) == len(grants):
        raise ConfigError(problems[0])
    for problem in problems:
        log.warning("%s", problem)


def _blocking_input(written: object, missing: Collection[str]) -> str | None:
    try:
        grant = Grant.model_validate(written)
    except ValueError:
        return None  # A shared authz may be of a later release.
    for constraints in (grant.args or {}).values():
        if kind := _needed([each for each in constraints if each.otherwise == "deny" and not each.optional], missing):
            return kind
    return None


def _needed(constraints: Sequence[Constraint], missing: Collection[str]) -> str | None:
    """A missing kind of input without which these constraints cannot all hold."""
    for constraint in constraints:
        for kind in constraint.kinds:
            if kind.name in missing:
                return kind.name
        alternatives = [_needed(each, missing) for each in constraint.any_of or ()]
        if alternatives and all(alternatives):
            return alternatives[0]
    return None
