"""From a config file to the policy that `decide` takes."""

from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.formats.tools import Pins
from authz.formats.values import object_at
from authz.lint.hazards import find_hazards
from authz.lint.rules import ServerFacts
from authz.policy.policy import Policy, UnsoundPolicy
from tool_server.desk.definitions import DEFINITIONS
from tool_server.lockfile import read_pins
from tool_server.settings import Servers


def pins_of(config: Config) -> Pins:
    """The lock file's pins. A built-in server that is not in it has the definitions of this release."""
    servers = object_at(config.data, "servers")
    return {name: DEFINITIONS for name in servers if "builtin" in object_at(servers, name)} | read_pins(config)


def load_policy(config: Config, pins: Pins) -> Policy:
    """Raises a ConfigError for a policy that authz would not take."""
    try:
        policy = Policy(policy_sections(config), pins)
    except UnsoundPolicy as unsound:
        raise config.error(unsound.problems) from None
    if hazards := list(find_hazards(policy)):
        raise config.error(hazards)
    return policy


def server_facts(servers: Servers) -> dict[str, ServerFacts]:
    return {
        name: ServerFacts(bool(each.builtin), bool(each.url), [a.name for a in each.paths.args] if each.paths else [])
        for name, each in servers.items()
    }
