"""`capgate revoke` and `capgate unblock`."""

import shlex
from collections.abc import Callable

import click

from authz.client import Connection, embedded
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError
from capgate.cli.options import operator_command
from capgate.cli.output import print_json, print_result, print_table
from capgate.cli.sessions import print_sessions

_TARGETS = {
    "session": (pb.TARGET_SESSION, "One session, with its descendants."),
    "principal": (pb.TARGET_PRINCIPAL, "The sessions that act for this person."),
    "ticket": (pb.TARGET_TICKET, "The sessions that hold this ticket."),
    "issuer": (pb.TARGET_ISSUER, "The sessions that this issuer signed for."),
}


def _target_options(command: Callable[..., None]) -> Callable[..., None]:
    # `multiple`, so that a second value is refused, and not silently taken in place of the first.
    for name, (_, help) in reversed(_TARGETS.items()):
        command = click.option(f"--{name}", multiple=True, help=help)(command)
    return command


@click.command()
@_target_options
@click.option("--block", is_flag=True, help="Refuse new sessions too, until `capgate unblock`.")
@click.option("--list", "listing", is_flag=True, help="List the revocations in force, and revoke nothing.")
@operator_command
async def revoke(config: Config, block: bool, listing: bool, as_json: bool, **targets: tuple[str, ...]) -> None:
    """End sessions now, void their open approvals, and print what they had done."""
    if listing:
        if block or any(targets.values()):
            raise click.UsageError("--list goes alone.")
        await _list_revocations(config, as_json)
        return
    name, value = _one_target(targets)
    block = block and name != "session"  # A session is revoked for good anyway, and has no successors to refuse.
    async with embedded.connect(config) as connection:
        request = pb.RevokeRequest(target=_TARGETS[name][0], value=value, block=block)
        report = plain(await connection.operator.Revoke(request))
        advice = "" if report["sessions"] or as_json else await _similar_name(connection, name, value)
    if as_json:
        print_json({"target": name, "value": value, "block": block} | report)
        return
    click.echo(f"Revoked {name} {quoted(value)}. No new call of its sessions is allowed.")
    print_sessions(report["sessions"], f"No open session matches. If one should, check the spelling.{advice}")
    if len(report["sessions"]) == limits.LISTED_ITEMS:
        click.echo(f"These are the newest {limits.LISTED_ITEMS:,}. The rest are revoked too.")
    if report["voided_approvals"]:
        click.echo(f"Voided approvals: {', '.join(report['voided_approvals'])}")
    if block:
        click.echo(f"New sessions are refused until: capgate unblock --{name} {visible(shlex.quote(value))}")
    elif name != "session":
        click.echo("New sessions may still start. --block refuses them too.")


@click.command()
@_target_options
@operator_command
async def unblock(config: Config, as_json: bool, **targets: tuple[str, ...]) -> None:
    """Let new sessions start again after `revoke --block`. The revoked ones stay revoked."""
    name, value = _one_target(targets)
    async with embedded.connect(config) as connection:
        await connection.operator.Unblock(pb.UnblockRequest(target=_TARGETS[name][0], value=value))
    text = f"Unblocked {name} {quoted(value)}. New sessions may start; the revoked ones stay revoked."
    print_result(as_json, {"target": name, "value": value, "block": False}, text)


async def _similar_name(connection: Connection, target: str, value: str) -> str:
    """Names match exactly, so one in another case revokes nothing. This looks among the newest sessions."""
    try:
        listed = await connection.operator.ListSessions(pb.ListSessionsRequest(limit=limits.LISTED_ITEMS))
    except CapgateError:
        return ""  # The revocation stands, and must be reported.
    names = {
        "session": [each.id for each in listed.sessions],
        "principal": [each.principal for each in listed.sessions],
        "ticket": [ticket for each in listed.sessions for ticket in each.tickets],
        "issuer": [each.issuer for each in listed.sessions],
    }[target]
    alike = (name for name in names if name != value and name.strip().casefold() == value.strip().casefold())
    return next((f" Did you mean {quoted(name)}? That one is NOT revoked." for name in alike), "")


async def _list_revocations(config: Config, as_json: bool) -> None:
    async with embedded.connect(config) as connection:
        listed = plain(await connection.operator.ListRevocations(pb.ListRevocationsRequest()))["revocations"]
    if as_json:
        print_json(listed)
    else:
        rows = ([each["time"], each["target"], each["value"], each["block"], each["actor"]] for each in listed)
        print_table(("time", "target", "value", "blocked", "by"), rows, "No revocations are in force.")


def _one_target(targets: dict[str, tuple[str, ...]]) -> tuple[str, str]:
    given = [(name, value) for name, values in targets.items() for value in values]
    if len(given) != 1 or not given[0][1]:
        raise click.UsageError("Give exactly one of --session, --principal, --ticket and --issuer, with a value.")
    return given[0]
