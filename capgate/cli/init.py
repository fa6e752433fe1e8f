"""capgate init"""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from authz.config.file import DEFAULT_CONFIG, Config, named_config
from authz.formats.text import visible
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from capgate.cli.options import config_path_option, json_option
from capgate.cli.output import print_json, print_table
from capgate.cli.prompts import confirm
from capgate.setup.examples import example, examples


@click.command()
@click.option("--example", "name", metavar="NAME", help=f"One of: {', '.join(examples())}. Default: desk.")
@click.option("--from", "source", metavar="FILE", help="An MCP client's server list. Its servers are started.")
@click.option("--add", is_flag=True, help="With --from: add the file's new servers to a config that exists.")
@json_option
@config_path_option
def init(config_path: str | None, name: str | None, source: str | None, add: bool, as_json: bool) -> None:
    """Write a config, from an example or from an MCP client's servers. Nothing is overwritten.

    --from reads the files of Claude Desktop, Claude Code, Codex, Cursor, Gemini CLI, opencode, VS Code, Windsurf,
    Zed and others.
    """
    if name is not None and source is not None:
        raise click.UsageError("Give --example or --from, not both.")
    if add and source is None:
        raise click.UsageError("--add goes with --from FILE.")
    config = named_config(config_path) or DEFAULT_CONFIG
    if config.is_dir():
        raise ConfigError(f"{config} is a folder. Name the file to write: --config {config / DEFAULT_CONFIG}")
    if source is None:
        _from_example("desk" if name is None else name, config, as_json)
    else:
        _from_client(Path(os.path.expanduser(source)), config, add, as_json)  # noqa: PTH111 - never raises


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


def _from_client(source: Path, config: Path, add: bool, as_json: bool) -> None:
    from capgate.cli.signals import run_until_signal
    from capgate.setup import report
    from capgate.setup.clients import read_client_file
    from capgate.setup.destination import DestinationConfig
    from capgate.setup.importing import Importer

    client, destination = read_client_file(source), DestinationConfig(config, add)
    importer = Importer(client, destination, _ask)

    async def start_and_report() -> int:
        click.echo("Starting the servers to list their tools…", err=True)
        imported = await importer.run(_offer_login)
        if as_json:
            print_json(report.as_json(imported, client, destination))
        else:
            if rows := report.table_rows(imported):
                print_table(report.COLUMNS, rows)
            for line in report.remarks(imported):
                click.echo(visible(line), err=True)
        if not imported.files:
            if add and all(server.is_unwanted for server in imported.servers):
                click.echo("There is no server to add.", err=True)
                return 0
            click.echo("No server started, so nothing was written. Mend one, and run this again.", err=True)
            return 1
        if not as_json:
            click.echo()
            _show_files(imported.files)
            click.echo("\n".join(map(visible, report.next_steps(imported, client, destination))))
        return 0

    sys.exit(run_until_signal(start_and_report()))


async def _offer_login(config: Config, server: str) -> bool:
    from capgate.cli.login import log_in

    if not sys.stdin.isatty():
        return False
    if agreed := confirm(f"{server} needs a login. Log in now?", default=True):
        with redirect_stdout(sys.stderr):  # Standard output is for the report, which may be JSON.
            await log_in(config, server)
    return agreed


def _ask(question: dict[str, Any]) -> str | None:
    if not sys.stdin.isatty():
        return None
    platform.discard_typed_input()
    text = visible(str(question.get("description") or question["id"]))
    return str(click.prompt(text, default="", show_default=False, hide_input=bool(question.get("password")), err=True))


def _show_files(files: list[Path]) -> None:
    click.echo(f"Wrote {', '.join(visible(str(path)) for path in files)}.\n")
