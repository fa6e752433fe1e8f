"""The text of an imported config. Whatever a server or a client's file says stays inside one string or one comment."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.tools import GET_PROMPT, READ_RESOURCE, is_deferred_only, is_reserved
from authz.lint.shapes import is_required
from authz.policy.shape import Shape
from capgate.setup.denied_files import path_constraints
from capgate.setup.entries import Server
from capgate.setup.harmless import hides_its_arguments
from capgate.setup.paths import path_arguments
from capgate.setup.treatment import Treatment, grantable, may_reuse_approval, treatment
from capgate.yamltext import indented, inline, string_literal
from tool_server.files.kinds import ArgumentKind, kind_of

APPROVAL_WAIT_SECONDS = 45
_DESCRIPTION_CHARACTERS = 100
_COMMENT_WIDTH = 116

_SAMPLE_BOUNDS = {
    ArgumentKind.PATH: {"path": ["FOLDER/**"]},
    ArgumentKind.WORKPLACE: {"path": ["FOLDER/**"]},
    ArgumentKind.URL: {"host": ["HOST"]},
    ArgumentKind.COMMAND: {"one_of": ["COMMAND"]},
}

_RESERVED_BOUNDS = {READ_RESOURCE: {"uri": {"one_of": ["URI"]}}, GET_PROMPT: {"name": {"one_of": ["PROMPT"]}}}

_HEADER = f"""\
# Made by `capgate init --from`, as a start. Review it:
# - A tool is allowed if its server calls it read-only and each argument is harmless (a number, a choice, an id) or a
#   path that `paths` bounds. "Read-only" is the server's own claim, which nothing checks.
# - Any other call waits {APPROVAL_WAIT_SECONDS} seconds for you to approve it, in `capgate approvals watch`.
#   Where its grant has `reuse: session`, you can approve that tool for the rest of the session.
# - Delete the tools that you do not need, and narrow the rest with `args:`. Then run `capgate policy check`.
# - An edit takes effect when you restart the client. `capgate policy apply` puts changed rules in force at once,
#   but not a change under `servers:`.

version: 1
"""


def config_text(servers: Sequence[Server], profiles: Mapping[str, Sequence[Server]], env_file: str | None) -> str:
    lines = [_HEADER]
    if env_file:
        lines += [env_file_line(env_file), ""]
    lines += ["servers:", *indented(server_lines(servers))]
    if profiles:
        lines += ["", "profiles:"]
    for name, members in profiles.items():
        lines += [*indented(profile_lines(name, members)), ""]
    return "\n".join(lines).rstrip() + "\n"


def env_file_line(env_file: str) -> str:
    return f"env_file: {env_file}    # the values of ${{NAME}}: private, and ignored by git"


def server_lines(servers: Sequence[Server]) -> list[str]:
    return [line for server in servers for line in _server(server)]


def profile_lines(name: str, members: Sequence[Server]) -> list[str]:
    grants = grant_lines(members)
    granted = any(line and not line.startswith("#") for line in grants)
    head = f"{inline(name)}:    # no budget, so that a session can last for days"
    return [head, "  tools:" if granted else "  tools: {}", *indented(grants, 4)]


def grant_lines(members: Sequence[Server]) -> list[str]:
    return [line for server in members for name in grantable(server) for line in _grant(server, name)][:-1]


def _server(server: Server) -> Iterator[str]:
    if server.problem and not server.needs_login:
        return
    yield from [f"{inline(server.name)}:", *(f"  {key}: {inline(value)}" for key, value in server.settings.items())]
    if "paths" in server.settings:
        yield "  # `paths` keeps those arguments inside `root`. Take out any that is not a file on this machine."
    if "deny" in server.settings.get("paths", ()):
        yield "  # No tool may be given a file that `deny` matches. Add your own secrets to it."
    yield from (f"  # {line}" for note in server.notes for line in textwrap.wrap(visible(note), _COMMENT_WIDTH))


def _grant(server: Server, name: str) -> Iterator[str]:
    definition, tool = server.tools[name], inline(f"{server.name}/{name}")
    treated, reserved = treatment(server, name), is_reserved(name, definition)
    if not reserved:
        yield from _about(definition)
    denied = {} if reserved else path_constraints(server, definition)
    bounds = [f"  args: {inline(denied)}", "  other_args: any"] if denied else []
    if treated.kind == "withheld":
        yield f"# {tool} is not granted: {visible(treated.why)}."
    elif treated.kind == "allowed":
        why = "only a list" if reserved else "read-only, by the server's own claim"
        yield from [f"{tool}:{'' if bounds else ' {}'}    # {why}", *bounds]
    else:
        sample = _RESERVED_BOUNDS.get(name, {}) if reserved else _sample_bounds(server, treated, definition)
        yield from _why_it_asks(treated, sample, denied)
        if not reserved and hides_its_arguments(definition["inputSchema"]):
            bounds = ["  other_args: any"]  # Without this, every call that has an argument is refused.
        yield from [f"{tool}:", *bounds]
        terms = ["deferred: true" if is_deferred_only(definition) else f"wait: {APPROVAL_WAIT_SECONDS}s"]
        if may_reuse_approval(server, name):
            terms.append("reuse: session")
        if treated.only_if_given:
            given = " || ".join(f"{string_literal(argument)} in args" for argument in treated.unbounded)
            given = given or "size(args) > 0"
            terms.append("when: '" + given.replace("'", "''") + "'")
        yield f"  approval: {{{', '.join(terms)}}}"
    yield ""


def _about(definition: JsonObject) -> Iterator[str]:
    if description := " ".join(str(definition.get("description") or "").split()):
        cut = "…" if len(description) > _DESCRIPTION_CHARACTERS else ""
        yield f"# The server says: {string_literal(description[:_DESCRIPTION_CHARACTERS] + cut)}"
    if arguments := path_arguments(definition):
        yield f"# Likely paths: {', '.join(map(inline, arguments))}"


def _sample_bounds(server: Server, treated: Treatment, definition: JsonObject) -> JsonObject:
    """An argument that holds paths in its fields is bounded by those fields."""
    paths, shape, bounds = path_arguments(definition), Shape.of_schema(definition["inputSchema"]), {}
    for argument in treated.unbounded:
        for name in [path for path in paths if path.startswith(f"{argument}.")] or [argument]:
            steps = (argument,) if name == argument else (argument, name.removeprefix(f"{argument}."))
            # Without its optional path, a tool may go through all that its server serves.
            must_be_given = is_required(shape, steps) or (server.holds_config and name in paths)
            optional = {} if must_be_given else {"optional": True}
            bounds[name] = _SAMPLE_BOUNDS.get(kind_of(name), {"pattern": "REGEX"}) | optional
    return bounds


def _why_it_asks(treated: Treatment, sample: JsonObject, denied: JsonObject) -> Iterator[str]:
    if treated.why:
        yield f"# It asks because {visible(treated.why)}."
    if treated.unbounded:
        bounds = {name: denied.get(name, {}) | sample.get(name, {}) for name in denied | sample}
        replaced = "the lines below its name" if denied else "`approval`"
        yield f"# To bound it instead, fill in these two lines and put them in place of {replaced}:"
        yield f"#   args: {inline(bounds)}"
        yield "#   other_args: any"
