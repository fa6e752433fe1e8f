"""The text of an imported config. Whatever a server or a client's file says stays inside one string or one comment."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from authz.formats.text import visible
from capgate.setup.entries import Server
from capgate.setup.paths import path_arguments
from capgate.setup.treatment import Treatment, is_deferred_only, treatment
from capgate.yamltext import inline, string_literal
from tool_server.files.kinds import ArgumentKind, kind_of

_DESCRIPTION_CHARACTERS = 100
_COMMENT_WIDTH = 116

_SAMPLE_BOUNDS = {
    ArgumentKind.PATH: {"path": ["FOLDER/**"]},
    ArgumentKind.WORKPLACE: {"path": ["FOLDER/**"]},
    ArgumentKind.URL: {"host": ["HOST"]},
    ArgumentKind.COMMAND: {"one_of": ["COMMAND"]},
}

_HEADER = """\
# Made by `capgate init --from`, as a start. Review it:
# - A tool is allowed if its server calls it read-only and each argument is harmless (a number, a choice, an id) or a
#   path that `paths` bounds. "Read-only" is the server's own claim, which nothing checks.
# - Any other call waits 45 seconds for you to approve it, in `capgate approvals watch`.
# - Delete the tools that you do not need, and narrow the rest with `args:`. Then run `capgate policy check`.

version: 1
"""


def config_text(servers: Sequence[Server], profiles: Mapping[str, Sequence[Server]], env_file: str | None) -> str:
    lines = [_HEADER]
    if env_file:
        lines += [f"env_file: {env_file}    # the values of ${{NAME}}: private, and ignored by git", ""]
    lines += ["servers:", *_indented(line for server in servers for line in _server(server))]
    if profiles:
        lines += ["", "profiles:"]
    for name, members in profiles.items():
        grants = [line for server in members for tool in server.tools for line in _grant(server, tool)]
        granted = any(line and not line.startswith("#") for line in grants)
        lines += [f"  {inline(name)}:    # no budget, so that a session can last for days"]
        lines += ["    tools:" if granted else "    tools: {}", *_indented(grants[:-1], 6), ""]
    return "\n".join(lines).rstrip() + "\n"


def _server(server: Server) -> Iterator[str]:
    if not server.settings:
        return
    lines = [f"{inline(server.name)}:", *(f"  {key}: {inline(value)}" for key, value in server.settings.items())]
    if server.problem:
        # Left in, it would hold up every session's start, and its names might clash once it does start.
        yield "# This one did not start. Once it is mended: uncomment it, run `capgate pin`, and grant its tools."
        yield from (f"# {line}" for line in lines)
        return
    yield from lines
    if "paths" in server.settings:
        yield "  # `paths` keeps those arguments inside `root`. Take out any that is not a file on this machine."
    yield from (f"  # {line}" for note in server.notes for line in textwrap.wrap(visible(note), _COMMENT_WIDTH))


def _grant(server: Server, name: str) -> Iterator[str]:
    definition, tool = server.tools[name], inline(f"{server.name}/{name}")
    if description := " ".join(str(definition.get("description") or "").split()):
        cut = "…" if len(description) > _DESCRIPTION_CHARACTERS else ""
        yield f"# The server says: {string_literal(description[:_DESCRIPTION_CHARACTERS] + cut)}"
    if arguments := path_arguments(definition):
        yield f"# Likely paths: {', '.join(map(inline, arguments))}"
    match treated := treatment(server, name):
        case Treatment(kind="withheld"):
            yield f"# {tool} is not granted: {visible(treated.why)}."
        case Treatment(kind="allowed"):
            yield f"{tool}: {{}}    # read-only, by the server's own claim"
        case _:
            yield from _why_it_asks(treated)
            yield f"{tool}:"
            terms = ["deferred: true" if is_deferred_only(definition) else "wait: 45s"]
            if treated.only_if_given:
                given = " || ".join(f"{string_literal(argument)} in args" for argument in treated.unbounded)
                terms.append("when: '" + given.replace("'", "''") + "'")
            yield f"  approval: {{{', '.join(terms)}}}"
    yield ""


def _why_it_asks(treated: Treatment) -> Iterator[str]:
    if treated.why:
        yield f"# It asks because {visible(treated.why)}."
    if treated.unbounded:
        optional = {"optional": True} if treated.only_if_given else {}
        bounds = {
            name: _SAMPLE_BOUNDS.get(kind_of(name), {"pattern": "REGEX"}) | optional for name in treated.unbounded
        }
        yield "# To bound it instead, fill in these two lines and put them in place of `approval`:"
        yield f"#   args: {inline(bounds)}"
        yield "#   other_args: any"


def _indented(lines: Iterable[str], spaces: int = 2) -> Iterator[str]:
    return (" " * spaces + line if line else "" for line in lines)
