"""capgate init"""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from authz.common import platform
from authz.common.config import DEFAULT_CONFIG, named_config
from authz.common.errors import ConfigError
from authz.common.text import quoted, visible
from capgate.cli.options import config_path_option, json_option
from capgate.cli.output import print_json, print_table
from capgate.setup.examples import example, examples

if TYPE_CHECKING:
    from capgate.setup.entries import Server
    from capgate.setup.importing import Imported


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
            print_json({"files": [*files], "servers": [*map(_summary, imported.servers)], "entries": [*entries]})
        else:
            _show_servers(imported.servers)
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


def _summary(server: "Server") -> dict[str, Any]:
    from capgate.setup.drafting import treatment

    counts = Counter(treatment(name, definition) for name, definition in server.tools.items())
    return {
        "server": server.name,
        "allowed": counts["allowed"],
        "approval": counts["approval"],
        "withheld": counts["withheld"],
        "prefix": server.settings.get("prefix"),
        "ignored_keys": server.ignored,
        "problem": server.problem,
    }


def _show_servers(servers: "list[Server]") -> None:
    columns = ("server", "allowed", "approval", "withheld", "prefix")
    if summaries := [_summary(server) for server in servers if not server.problem]:
        print_table(columns, ([summary[column] for column in columns] for summary in summaries))
    for server in servers:
        if server.problem:
            click.echo("\n".join(map(visible, f"Left out {server.name}: {server.problem}".split("\n"))), err=True)
        elif server.ignored:
            click.echo(f"Not carried over from {server.name}: {', '.join(map(quoted, server.ignored))}.", err=True)
        if "paths" in server.settings:
            click.echo(
                f"Warning: {server.name} serves the folder that holds Capgate's keys and secrets. It got `paths` to "
                "keep its arguments off them, but the config is safer in a folder that no server is given.",
                err=True,
            )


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
