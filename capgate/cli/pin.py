"""capgate pin"""

import sys

import click

from authz.client.embedded import connect
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.config.state import other_configs
from authz.formats.schemas import schema_fault
from authz.formats.text import quoted, visible
from authz.formats.tools import Pins
from authz.formats.values import object_at
from authz.system import platform
from authz.vocabulary.errors import ConfigError, did_you_mean
from capgate.cli.options import config_option, json_option
from capgate.cli.output import print_json
from capgate.cli.prompts import confirm
from capgate.setup.repinning import grant_advice, reordering_advice
from launcher.server_hook import ServerHook
from tool_server.changes import PinChange, alike, changes
from tool_server.lockfile import read_pins
from tool_server.pinning import APPLY_LATER, Discovery, apply_pins, check_names, discover, editing_pins
from tool_server.settings import server_settings

_QUESTION = "Record these definitions?"
_COLOURS = {"+": "green", "-": "red"}


@click.command()
@click.argument("target", metavar="[SERVER[/TOOL]]", required=False, default="")
@click.option("--yes", "-y", is_flag=True, help="Record the differences without asking.")
@json_option
@config_option
def pin(config: Config, target: str, yes: bool, as_json: bool) -> None:
    """Show how the servers' tool definitions differ from capgate.lock, and record them.

    Exits with 1 if a difference stays unrecorded or a server does not start, so that CI can run it as a check.
    Resources, prompts and instructions that are not pinned yet do not fail it.
    """
    pinned = read_pins(config)
    found = platform.run(_discover(config, target.partition("/")[0], pinned))
    differences = _differences(target, pinned, found)
    faults = {
        f"{server}/{name}": fault
        for server, tools in found.definitions.items()
        for name, definition in tools.items()
        if (fault := schema_fault(definition["inputSchema"]))
    }
    check_names(config, server_settings(config), _recorded(differences, read_pins(config)))
    if not as_json:
        _show(differences, found, faults)
        for line in reordering_advice(config, differences):
            click.echo(line, err=True)
    record = bool(differences) and (yes or (not as_json and sys.stdin.isatty() and confirm(_QUESTION, err=False)))
    if record:
        platform.run(_record(config, differences))
    if as_json:
        listed = [{"tool": c.tool, "change": c.kind, "pinned": c.pinned, "live": c.live} for c in differences]
        errors = {server: str(error) for server, error in found.errors.items()}
        print_json({"changes": listed, "recorded": record, "unusable_schemas": faults, "errors": errors})
    elif record:
        click.echo(f"Recorded in {config.lock_path.name}.")
    elif differences:
        click.echo("Nothing was recorded. Once you have read the differences, run this again with --yes.", err=True)
    if record:
        platform.run(_apply(config))
        for line in grant_advice(config, differences, pinned, read_pins(config)):
            click.echo(line, err=True)
    is_left_open = not record and not all(change.is_optional for change in differences)
    sys.exit(1 if found.errors or is_left_open else 0)


async def _discover(config: Config, server: str, pinned: Pins) -> Discovery:
    """A server that is pinned but no longer configured counts as having no tools."""
    configured = server_settings(config)
    # The configs of one folder share the lock file, so a pin may belong to another config's server.
    theirs = {name for other in other_configs(config) for name in object_at(other.data, "servers")}
    known = configured.keys() | (pinned.keys() - theirs)
    if server and server not in known:
        advice = did_you_mean(server, known) or f" The servers are: {', '.join(configured) or 'none'}."
        raise ConfigError(f"{config.name} has no server {quoted(server)}.{advice}")
    wanted = {server} if server else known
    found = await discover(config, wanted & configured.keys(), ServerHook(config))
    found.definitions.update({name: {} for name in wanted - configured.keys()})
    return found


def _differences(target: str, pinned: Pins, found: Discovery) -> list[PinChange]:
    server, _, tool = target.partition("/")
    if tool and server in found.definitions:
        known = found.definitions[server].keys() | pinned.get(server, {}).keys()
        if tool not in known:
            advice = visible(did_you_mean(tool, known)) or f" `capgate pin {server}` covers them all."
            raise ConfigError(f'{quoted(tool)} is not a tool of server "{server}".{advice}')
    return [change for change in changes(pinned, found.definitions) if tool in ("", change.name)]


def _show(differences: list[PinChange], found: Discovery, faults: dict[str, str]) -> None:
    for change, *others in alike(differences):
        names = ", ".join(visible(each.tool) for each in (change, *others))
        kind = "not pinned yet" if change.is_optional else change.kind
        click.secho(f"{names}: {kind}{', each in this way' if others else ''}", bold=True)
        for line in change.diff() if change.live else ():
            click.secho(f"  {line[0]} {line[1:]}", fg=_COLOURS.get(line[0]))
        click.echo()
    for server in sorted(found.definitions):
        kinds = [change.kind for change in differences if change.server == server and not change.is_optional]
        counts = [f"{kinds.count(kind)} {kind}" for kind in ("new", "changed", "removed") if kind in kinds]
        offers_more = any(change.server == server and change.is_optional for change in differences)
        more = "; its resources, prompts or instructions can be pinned too" if offers_more else ""
        click.echo(f"{visible(server)}: {', '.join(counts) or 'as pinned'}{more}")
    for tool, fault in faults.items():
        click.echo(
            f"Warning: no call to {visible(tool)} can be allowed, since its schema cannot be checked: {fault}. "
            "Agents are not shown the tool.",
            err=True,
        )
    for error in found.errors.values():
        click.echo(str(error), err=True)


def _recorded(differences: list[PinChange], pins: Pins) -> Pins:
    for change in differences:
        change.record_in(pins)
        if pins.get(change.server) == {}:
            del pins[change.server]
    return pins


async def _record(config: Config, differences: list[PinChange]) -> None:
    async with editing_pins(config) as pins:
        _recorded(differences, pins)


async def _apply(config: Config) -> None:
    if configured_endpoint(config):
        click.echo(APPLY_LATER, err=True)
        return
    async with connect(config) as connection:
        await apply_pins(config, connection, "capgate pin")
