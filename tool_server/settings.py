"""The `servers:` section."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from authz.config.file import Config
from authz.config.model import ONE_OR_MANY, Duration, Model, Text, text_means, true_means_defaults
from authz.config.sandbox import SandboxSetting
from authz.formats.globs import DeniedGlobs
from authz.formats.text import quoted
from authz.formats.tools import server_of
from authz.vocabulary import limits
from authz.vocabulary.errors import Problem

_NAME = re.compile(r"[\w-][\w.-]*")
_KINDS = ("builtin", "command", "url", "python")
_ONLY_WITH = {
    "database": "builtin",
    **dict.fromkeys(("cwd", "env", "sandbox", "pool"), "command"),
    **dict.fromkeys(("headers", "transport", "oauth", "credentials"), "url"),
}

_WHO_ACTS = ["principal", "session", "ticket", "decision"]
PLACEHOLDER = re.compile(r"(?<![${])\{(" + "|".join(_WHO_ACTS) + r")\}")
"""Any other text in braces is plain text, such as JSON, `${session}` or `{{session}}`."""
_WORD_IN_BRACES = re.compile(r"(?<![${])\{\s*(\w+)(\.[\w.-]+)?\s*\}")


def _is_meant_as_placeholder(word: str, field: str | None) -> bool:
    meant = [*_WHO_ACTS, "context"] if field else _WHO_ACTS
    return bool(get_close_matches(word.lower(), meant, cutoff=0.75))


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]*", text):
        raise ValueError("A prefix is part of a tool's name. Use letters, digits, _ . and - alone.")
    return text


def _plain_glob(text: str) -> str:
    if "{" in text:
        raise ValueError(
            f"The glob {quoted(text)} has braces, which are not expanded here. List each glob, or use not_path."
        )
    DeniedGlobs([text])
    return text


class PathArgument(Model):
    name: Text
    """`a.b` for a nested field."""
    relative_to: Text | None = None
    """The path argument where a relative value starts, in place of the root."""
    wildcards: bool = False
    """The upstream expands wildcards in it, so a value that holds one is refused."""
    folders: bool = False
    """A tool that writes may be given a folder with something in it, which no path rule sees."""


class Paths(Model):
    root: Annotated[list[Text], Field(min_length=1), ONE_OR_MANY]
    args: list[Annotated[PathArgument, text_means("name", PathArgument)]]
    deny: Annotated[list[Annotated[Text, AfterValidator(_plain_glob)]], ONE_OR_MANY] = []
    """Globs of the paths that no tool of this server may be given, with all in them. `!GLOB` is an exception."""

    @model_validator(mode="after")
    def _bases_are_paths(self) -> Self:
        names = [argument.name for argument in self.args]
        bases = {argument.name for argument in self.args if not argument.relative_to and "." not in argument.name}
        for argument in self.args:
            if names.count(argument.name) > 1:
                raise ValueError(f"{quoted(argument.name)} is listed twice. Keep one.")
            if argument.relative_to and argument.relative_to not in bases:
                raise ValueError(
                    f"`relative_to` names {quoted(argument.relative_to)}. List that under `args` too: "
                    "it must be a top-level argument that is not itself relative."
                )
        return self


class OAuthSettings(Model):
    """`oauth: true` is this with no key set, and Capgate then registers itself with the authorization server."""

    client_id: Text | None = None
    """A client that you have registered there yourself."""
    client_secret: Text | None = None
    issuer: Text | None = None
    """The authorization server to use, in place of the one that the upstream names."""
    scopes: Annotated[list[Text], ONE_OR_MANY] | None = None
    redirect_uri: Text | None = None
    """As registered for `client_id`: http, on a loopback address, with a port."""

    @model_validator(mode="after")
    def _secret_has_its_client(self) -> Self:
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` goes with `client_id`. Add that.")
        return self


class ServerSettings(Model):
    builtin: Literal["desk"] | None = None
    database: Text | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    cwd: Text | None = None
    """Where the program starts, if not in the config's folder."""
    env: dict[str, str] = {}
    """For `command`, or for the `credentials` helper."""
    sandbox: SandboxSetting = None
    pool: Annotated[int, Field(ge=1)] | None = None
    """All sessions share this many processes. Set it only if the server keeps nothing from one call to the next."""
    url: Text | None = None
    transport: Literal["http", "sse"] = "http"
    """`http` is Streamable HTTP, and `sse` is the older HTTP+SSE."""
    headers: dict[str, str] = {}
    """A value may hold {principal}, {session}, {ticket} and {decision}."""
    credentials: Annotated[list[str], Field(min_length=1)] | None = None
    """A program that is given the principal, and prints that principal's headers as JSON."""
    oauth: Annotated[
        OAuthSettings | None, BeforeValidator(true_means_defaults, json_schema_input_type=OAuthSettings | bool)
    ] = None
    """The server needs a login, which `capgate login` makes."""
    tell_caller: bool = False
    """Each call says who is acting, in `_meta["capgate/caller"]`."""
    python: Text | None = None
    """`FILE.py:NAME` or `MODULE:NAME`: a `capgate.Guard`, run in the tool server's own process."""
    prefix: Annotated[str, AfterValidator(_prefix)] = ""
    on_change: Literal["hide", "keep"] = "hide"
    paths: Paths | None = None
    timeout: Duration = 2 * limits.MINUTE
    """For one call."""
    start_timeout: Duration = limits.MINUTE

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"A server has exactly one of: {', '.join(_KINDS)}.")
        for key, kind in _ONLY_WITH.items():
            if key in self.model_fields_set and getattr(self, kind) is None and not (key == "env" and self.credentials):
                raise ValueError(f"`{key}` goes with `{kind}` alone. Remove it.")
        if self.builtin and self.paths:
            raise ValueError("The desk's paths are names in its database, not files. Remove `paths`.")
        if self.builtin and self.tell_caller:
            raise ValueError("The desk has no use for `tell_caller`. Remove it.")
        if self.pool and self.tell_caller:
            raise ValueError("The processes of a `pool` belong to no session, so `tell_caller` cannot work. Keep one.")
        if self.oauth and (self.credentials or "authorization" in map(str.lower, self.headers)):
            other = "`credentials`" if self.credentials else "the Authorization header"
            raise ValueError(f"Both `oauth` and {other} say who is signed in. Keep one.")
        return self

    @model_validator(mode="after")
    def _placeholders_are_filled(self) -> Self:
        """A server that got `{principal}` as it stands would take everyone for the same user."""
        elsewhere = {
            "`url`": [self.url or ""],
            "`command`": self.command or [],
            "`cwd`": [self.cwd or ""],
            "`env`": list(self.env.values()),
            "`credentials`": self.credentials or [],
            "`oauth`": [str(self.oauth or "")],
            "`paths`": self.paths.root if self.paths else [],
            "the name of a header": list(self.headers),
        }
        for place, texts in elsewhere.items():
            # A text of several lines is a script, whose braces are its own.
            if found := PLACEHOLDER.search(" ".join(text for text in texts if "\n" not in text.strip())):
                advice = "Use it in a value of `headers`, or set `tell_caller: true`."
                if place == "`credentials`":
                    advice = "The helper finds the principal in the variable CAPGATE_PRINCIPAL."
                raise ValueError(
                    f"{found[0]} is not filled in {place}. {advice} "
                    "If you mean this very text, put it in a variable and write ${NAME}."
                )
        for found in _WORD_IN_BRACES.finditer("\n".join(self.headers.values())):
            if not PLACEHOLDER.fullmatch(found[0]) and _is_meant_as_placeholder(*found.groups()):
                raise ValueError(
                    f"{quoted(found[0])} is not filled in a header. "
                    "Use {principal}, {session}, {ticket} or {decision}."
                )
        return self


Servers = Mapping[str, ServerSettings]


def server_settings(config: Config) -> dict[str, ServerSettings]:
    servers = config.section("servers", dict[str, ServerSettings])
    advice = "A server's name holds letters, digits, _ . and - alone, and does not begin with a dot. Rename it."
    if problems := [Problem(("servers", name), advice) for name in servers if not _NAME.fullmatch(name)]:
        raise config.error(problems)
    return servers


def agent_name(servers: Servers, tool: str) -> str:
    """The name that the agent sees for `server/tool`."""
    server, _, name = tool.partition("/")
    return servers[server].prefix + name


def name_clashes(servers: Servers, tools: Iterable[str]) -> list[Problem]:
    """One problem for each pair of servers that would show the agent two tools under one name."""
    owners: dict[str, str] = {}
    problems: dict[tuple[str, str], Problem] = {}
    for tool in sorted(tools):
        server = server_of(tool)
        if server in servers and (other := owners.setdefault(name := agent_name(servers, tool), server)) != server:
            message = (
                f'Servers "{other}" and "{server}" both have a tool {quoted(name)}. '
                f"Give one of them a prefix, such as `prefix: {server}_`."
            )
            problems.setdefault((other, server), Problem(("servers", server), message))
    return list(problems.values())
