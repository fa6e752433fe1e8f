"""capgate init"""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from authz.config.file import DEFAULT_CONFIG, named_config
from authz.formats.text import quoted, visible
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from capgate.cli.options import config_path_option, json_option
from capgate.cli.output import print_json, print_table
from capgate.setup.examples import example, examples

if TYPE_CHECKING:
    from capgate.setup.entries import Server
    from capgate.setup.importing import Imported
    from capgate.setup.treatment import Treatment


@click.command()
@click.option("--example", "name", metavar="NAME", help=f"One of: {', '.join(examples())}. Default: desk.")
@click.option("--from", "source", metavar="CLIENT.json", help="An MCP client's server list. Its servers are started.")
@json_option
@config_path_option
def init(config_path: str | None, name: str | None, source: str | None, as_json: bool) -> None:
    """Write a config, from an example or from an MCP client's servers. Nothing is overwritten.

    --from reads the files of Claude Desktop, Claude Code, Cursor and VS Code.
    """
    if name is not None and source is not None:
        raise click.UsageError("Give --example or --from, not both.")
    config = named_config(config_path) or DEFAULT_CONFIG
    if config.is_dir():
        raise ConfigError(f"{config} is a folder. Name the file to write: --config {config / DEFAULT_CONFIG}")
    if source is None:
        _from_example("desk" if name is None else name, config, as_json)
    else:
        _from_client(Path(os.path.expanduser(source)), config, as_json)  # noqa: PTH111 - never raises


def _from_example(name: str, config: Path, as_json: bool) -> None:
    chosen = example(name)
    files = chosen.write(config)
    if as_json:
        print_json({"files": [str(path) for path in files]})
        return
    click.echo(chosen.summary)
    _show_files(files)
    if config != DEFAULT_CONFIG:
        click.echo(f"Run these in {visible(str(config.resolve().parent))}, with --config {visible(config.name)}.")
    click.echo("\n".join(chosen.next_steps))


def _from_client(source: Path, config: Path, as_json: bool) -> None:
    from capgate.cli.signals import run_until_signal
    from capgate.setup.clients import read_client_file
    from capgate.setup.importing import Importer

    importer = Importer(read_client_file(source), config, _ask)

    async def start_and_report() -> int:
        click.echo("Starting the servers to list their tools…", err=True)
        imported = await importer.run()
        if as_json:
            files, entries = map(str, imported.files), (entry._asdict() for entry in imported.entries)
            servers = [_summary(server, imported) for server in imported.servers]
            print_json({"files": [*files], "servers": servers, "entries": [*entries], "notes": imported.notes})
        else:
            _show_servers(imported)
        if not imported.entries:
            click.echo("No server started, so no config was written. Mend one, and run this again.", err=True)
            return 1
        if not as_json:
            _show_next_steps(imported, source, config)
        return 0

    sys.exit(run_until_signal(start_and_report()))


def _ask(question: dict[str, Any]) -> str | None:
    if not sys.stdin.isatty():
        return None
    platform.discard_typed_input()
    text = visible(str(question.get("description") or question["id"]))
    return str(click.prompt(text, default="", show_default=False, hide_input=bool(question.get("password")), err=True))


def _treatments(server: "Server", imported: "Imported") -> "list[tuple[str, str, Treatment]]":
    """For each profile that has the server, and each of its tools: their names, and what the draft does."""
    from capgate.setup.treatment import treatment

    members = [(profile, each) for profile, servers in imported.profiles.items() for each in servers]
    ours = [(profile, each) for profile, each in members if each.name == server.name]
    return [(profile, tool, treatment(each, tool)) for profile, each in ours for tool in each.tools]


def _summary(server: "Server", imported: "Imported") -> dict[str, Any]:
    """The counts are those of the first profile that has the server."""
    treatments = _treatments(server, imported)
    counts = Counter(treated.kind for profile, _, treated in treatments if profile == treatments[0][0])
    return {
        "server": server.name,
        "allowed": counts["allowed"],
        "approval": counts["approval"],
        "withheld": counts["withheld"],
        "prefix": server.settings.get("prefix"),
        "ignored_keys": server.ignored,
        "problem": server.problem,
        "reasons": [
            {"profile": profile, "tool": tool, "treatment": treated.kind, "why": treated.why}
            for profile, tool, treated in treatments
            if treated.why
        ],
        "notes": _notes(server),
    }


def _notes(server: "Server") -> list[str]:
    notes = [*server.notes, *server.switches.notes]
    if paths := server.settings.get("paths"):
        notes.append(f"Its path arguments reach only {', '.join(paths['root'])}. To widen that, edit `paths.root`.")
    if server.holds_config:
        notes.append(
            "It can reach the folder that holds Capgate's keys and secrets. Arguments that name them are refused, "
            "but the config is safer in a folder that no server is given."
        )
    return notes


def _show_servers(imported: "Imported") -> None:
    columns = ("server", "allowed", "approval", "withheld", "prefix")
    if summaries := [_summary(server, imported) for server in imported.servers if not server.problem]:
        print_table(columns, ([summary[column] for column in columns] for summary in summaries))
    for server in imported.servers:
        lines = f"Left out {server.name}: {server.problem}".split("\n") if server.problem else []
        if server.ignored and not server.problem:
            lines.append(f"Not carried over from {server.name}: {', '.join(map(quoted, server.ignored))}.")
        lines += (f"{server.name}: {note}" for note in _notes(server))
        for tool, kind, why in dict.fromkeys((tool, t.kind, t.why) for _, tool, t in _treatments(server, imported)):
            if why:
                lines.append(f"{server.name}/{tool} {'asks' if kind == 'approval' else 'is withheld'} because {why}.")
        for line in lines:
            click.echo(visible(line), err=True)
    if any(treated.unbounded for server in imported.servers for *_, treated in _treatments(server, imported)):
        click.echo("To stop a read-only tool from asking, bound its arguments as the comment above it shows.", err=True)
    for note in imported.notes:
        click.echo(visible(note), err=True)


def _show_next_steps(imported: "Imported", source: Path, config: Path) -> None:
    from tool_server.lockfile import json_lines

    click.echo()
    _show_files(imported.files)
    click.echo(f"1. Review {visible(str(config))}.")
    click.echo(f"2. Keep a copy of {visible(str(source))}, edit it as below, and restart the client.")
    for entry in imported.entries:
        where = f"Under the project {visible(entry.project)}, put" if entry.project else "Put"
        instead = f" in place of {', '.join(map(quoted, entry.replaces))}" if entry.replaces else ""
        click.echo("\n".join([f"\n{where} this{instead}:", *json_lines(entry.json)]))
    # It is typed days later, in a terminal that is in some other folder.
    named = visible(shlex.quote(str(config.absolute())))
    click.echo(f"\n3. Approve calls as they come:\n  $ capgate approvals watch --config {named}")


def _show_files(files: list[Path]) -> None:
    click.echo(f"Wrote {', '.join(visible(str(path)) for path in files)}.\n")
