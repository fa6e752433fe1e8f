"""`policy check`: every fault of a config at once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from pydantic import ValidationError

from authz.client.policy import policy_sections
from authz.client.settings import configured_endpoint
from authz.config.file import POLICY_SECTIONS, VERSION, Config
from authz.formats.ijson import JsonObject
from authz.formats.tools import Pins
from authz.formats.values import object_at
from authz.lint.findings import Finding, error, in_file_order
from authz.lint.rules import RuleCheck
from authz.policy.policy import Policy, UnsoundPolicy
from authz.vocabulary.errors import ConfigError, Problem
from capgate.policy.edits import without_rules
from capgate.policy.loading import pins_of, server_facts
from tool_server.lockfile import pinned_tools
from tool_server.settings import ServerSettings, name_clashes, server_settings


class Draft(Config):
    """A config that keeps a list of the faults that its readers find, so that the first does not hide the rest."""

    def __init__(self, path: str | None) -> None:
        self.problems: list[Problem] = []
        try:
            super().__init__(path)
        except ConfigError:
            version = self.data.get("version") if self.problems and isinstance(self.data, dict) else VERSION + 1
            if type(version) is int and version > VERSION:
                raise  # No more of it can be judged.

    def error(self, problems: Iterable[Problem]) -> ConfigError:
        found = list(problems)
        self.problems += found
        return super().error(found)


def check_config(draft: Draft) -> list[Finding]:
    return in_file_order(draft, [*_check_settings(draft), *_check_policy(draft)])


def policy_notices(config: Config) -> list[str]:
    """A line for each rule that cannot work, for the start of a session. Warnings are left out."""
    findings = in_file_order(config, _check_policy(config))
    return [finding.describe(config) for finding in findings if finding.severity == "error"]


def _check_settings(draft: Draft) -> Iterator[Finding]:
    from authz.server.webhook import Webhook
    from authz.store import store_location
    from capgate.config import ConfigDocument
    from launcher.relay.provider import configured_provider

    settings = ConfigDocument.model_fields.keys() - set(POLICY_SECTIONS)
    written = {name: value for name, value in draft.data.items() if name in settings and value not in (None, "")}
    with suppress(ConfigError):
        draft.validate(ConfigDocument, written | {"version": VERSION})
    # These readers find faults that a model cannot. An unset variable is no fault where the file is only checked.
    readers: dict[str, Callable[[Config], object]] = {
        "servers": server_settings,
        "authz": configured_endpoint,
        "store": store_location,
        "model": configured_provider,
        "webhook": Webhook,
    }
    for name in readers.keys() & written.keys():
        with suppress(ConfigError):
            readers[name](draft)
    return (error(*problem) for problem in draft.problems)


def _check_policy(config: Config) -> Iterator[Finding]:
    pins = pins_of(config)
    policy, problems = _sound_part(policy_sections(config), pins)
    written = object_at(config.data, "servers")
    servers = {}
    for name, server in written.items():
        with suppress(ValidationError):
            servers[name] = ServerSettings.model_validate(server)
    yield from (error(*problem) for problem in (*problems, *name_clashes(servers, pinned_tools(pins))))
    yield from RuleCheck(policy, server_facts(servers), list(written), _signed_attributes(config)).findings()


def _signed_attributes(config: Config) -> list[str] | None:
    """The attributes that tokens may carry. None if the launcher has a config of its own, and so may sign any."""
    if isinstance(config.data.get("identity"), dict):
        return list(object_at(config.data, "identity", "attributes"))
    return None if "address" in object_at(config.data, "authz") else []


def _sound_part(sections: JsonObject, pins: Pins) -> tuple[Policy, list[Problem]]:
    """The policy without its unsound rules, so that the others can still be checked; and what was wrong with those."""
    problems: list[Problem] = []
    while True:
        try:
            return Policy(sections, pins), problems
        except UnsoundPolicy as unsound:
            problems += unsound.problems
            rest = without_rules(sections, (problem.location for problem in unsound.problems))
            sections = {} if rest == sections else rest
