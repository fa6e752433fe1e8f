"""A session and a call that someone has written down, made as a launcher and a tool server would make them."""

from urllib.parse import unquote

import msgspec

from authz.config.file import Config
from authz.core.call import Call
from authz.formats import ijson
from authz.formats.fields import elements, possible_steps, values_at
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.tools import server_of
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.token.claims import DEFAULT_ISSUER, Attributes, Scope
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Location, did_you_mean
from authz.vocabulary.reasons import Denial
from capgate.policy.simulator import tools_for
from launcher.scope_request import ScopeRequest
from launcher.signers import issuer_name
from tool_server import uris
from tool_server.files.denied import DeniedPaths
from tool_server.files.resolver import FileGuard, file_guards, roots_of
from tool_server.files.screen import screens
from tool_server.settings import server_settings
from tool_server.source import definitions_of

DEFAULT_PRINCIPAL = "user"


class Stage:
    def __init__(self, config: Config, candidate: Config | None = None) -> None:
        """Of a candidate's `servers`, only the `paths.deny` lists are taken."""
        self._config = config
        self._servers = server_settings(config)
        self._guards = file_guards(config, self._servers)
        self._screens = screens(config, self._servers)
        self._deny_before = _deny_lists(config)
        self.deny_lists = self._deny_before | _deny_lists(candidate or config)

    def scope(self, policy: Policy, session: str, asked: ScopeRequest, issuer: str | None, now: float) -> Scope:
        """Raises a ConfigError for a scope that a launcher would refuse."""
        profile = asked.profile or ""
        if profile not in policy.profiles:
            advice = did_you_mean(profile, policy.profiles) or f" It has: {', '.join(policy.profiles) or 'none'}."
            cause = f"The policy has no profile {quoted(profile)}." if profile else "Name a profile of the policy."
            raise ConfigError(cause + advice)
        granted = tools_for(policy, profile)
        asked.require_tools_among(granted)
        return Scope(
            session=session,
            issuer=issuer or (issuer_name(self._config) if policy.written.issuers else DEFAULT_ISSUER),
            principal=asked.principal or DEFAULT_PRINCIPAL,
            profile=profile,
            tickets=tuple(dict.fromkeys(asked.tickets or ())),
            tools=granted if asked.tools is None else tuple(asked.tools),
            context=asked.context_claim,
            started=now,
        )

    def call(self, policy: Policy, tool: str, arguments: JsonObject, facts: JsonObject) -> Call:
        """Paths go through the tool server's own resolver. It follows the links that exist, and needs no file."""
        try:
            final = ijson.parse_object(ijson.dump(arguments), limits.ARGUMENTS_BYTES)
        except Denial as denial:
            return Call(tool, {}, refusal=denial)
        if tool not in policy.definitions:
            return Call(tool, final, facts)
        [definition] = definitions_of([policy.definitions[tool].pinned]).values()
        refusal, files = None, Files()
        if guard := self._guard(server_of(tool)):
            refusal, described = guard.resolve(final, writes=not definition.read_only), guard.description
            files = Files(described.root, tuple(described.arguments), described.windows)
        if refusal is None and (screen := self._screens.get(server_of(tool))):
            refusal = screen.refusal(definition, final)
        return Call(tool, final, facts, files, refusal=refusal)

    def denying_glob(self, call: Call) -> Location | None:
        """The glob of `paths.deny` that withholds one of this call's resolved paths."""
        server = server_of(call.tool)
        deny = self.deny_lists.get(server, [])
        roots = [call.files.root, *(self._guards[server].roots if server in self._guards else ())]
        found = [values_at(call.arguments, steps) for name in call.files.arguments for steps in possible_steps(name)]
        texts = (each for each in elements(found) if isinstance(each, str))
        given = [unquote(uris.as_path(each)) if each.startswith("file:") else each for each in texts]
        exceptions = [glob for glob in deny if glob.startswith("!")]
        for index, glob in enumerate(deny if given else ()):
            if any(map(DeniedPaths([glob, *exceptions], roots).includes, given)):
                return ("servers", server, "paths", "deny", index)
        return None

    def changes_deny(self, server: str) -> bool:
        return self.deny_lists.get(server, []) != self._deny_before.get(server, [])

    def _guard(self, server: str) -> FileGuard | None:
        if server not in self._guards and server in self._servers and (paths := self._servers[server].paths):
            roots_of(self._config, paths)  # Raises, and names the variable that is unset.
        return self._guards.get(server)


def _deny_lists(config: Config) -> dict[str, list[str]]:
    return {name: each.paths.deny if each.paths else [] for name, each in server_settings(config).items()}


def with_attributes(scope: Scope, written: JsonObject) -> Scope:
    try:
        return msgspec.structs.replace(scope, attributes=msgspec.convert(written, Attributes))
    except msgspec.ValidationError:
        raise ConfigError("An attribute is a text, a number, true or false, or a list of those.") from None
