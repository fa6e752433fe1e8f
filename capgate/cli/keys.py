"""`capgate keys`."""

import re
import time
from typing import Any

import click

from authz.client import Connection
from authz.client.embedded import connect
from authz.client.wire import plain, seconds_of
from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.formats.times import format_duration
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import CapgateError, NotFound, Refused
from authz.vocabulary.limits import DAY, HOUR, MINUTE
from capgate.cli.options import duration, operator_command
from capgate.cli.output import print_json, print_result, print_table
from capgate.cli.sessions import print_sessions
from launcher import keyring
from launcher.keyring import KeyRing, Rotation, jwk_set, list_keys, newest
from launcher.signers import issuer_name

_DASHED_KID = re.compile(r"-[A-Za-z0-9_-]{42}")

issuer_option = click.option("--issuer", default="", metavar="NAME", help="Only this issuer's keys.")


class KidCommand(click.Command):
    """One kid in 64 begins with a dash, and must still be taken as it was printed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" not in args and (kids := list(filter(_DASHED_KID.fullmatch, args))):
            args = [*(arg for arg in args if arg not in kids), "--", *kids]
        return super().parse_args(ctx, args)


@click.group()
def keys() -> None:
    """List, rotate and revoke the keys that sign tokens."""


@keys.command("list")
@issuer_option
@operator_command
async def list_(config: Config, issuer: str, as_json: bool) -> None:
    """Show each key's state, age and last use."""
    async with connect(config) as connection:
        listed = await list_keys(connection, issuer)
    if as_json:
        print_json([plain(key) for key in listed])
        return
    rows = [
        (
            key.kid,
            key.issuer,
            plain(key)["state"],
            _roughly(key.created),
            f"{_roughly(key.last_used)} ago" if key.HasField("last_used") else "never",
            f"in {_roughly(key.retires)}" if key.state == pb.KEY_STATE_RETIRING else None,
        )
        for key in listed
    ]
    headings = ("kid", "issuer", "state", "age", "last used", "retires")
    print_table(headings, rows, "No keys yet. The first session makes one, as does `capgate keys rotate`.")


@keys.command()
@issuer_option
@operator_command
async def jwks(config: Config, issuer: str, as_json: bool) -> None:
    """Print the public keys whose tokens are accepted, as a JWK Set."""
    async with connect(config) as connection:
        print_json(await jwk_set(connection, issuer))


@keys.command()
@click.option("--if-older-than", type=duration, metavar="DURATION", help="Do nothing if the active key is younger.")
@click.option("--undo", is_flag=True, help="Go back to the previous key, if it has not retired yet.")
@click.option("--take-over", is_flag=True, help="Rotate even though this signer does not hold the active key.")
@operator_command
async def rotate(config: Config, if_older_than: int | None, undo: bool, take_over: bool, as_json: bool) -> None:
    """Make a key, publish it, and sign with it. The old key verifies until its last token has expired."""
    if undo and (if_older_than or take_over):
        raise click.UsageError("--undo goes with neither --if-older-than nor --take-over.")
    async with connect(config) as connection:
        if undo:
            previous = newest(await list_keys(connection, issuer_name(config)), pb.KEY_STATE_RETIRING)
            if previous is None:
                raise Refused("There is no retiring key to go back to. See `capgate keys list`.")
            rotation = await _activate(connection, previous)
        else:
            rotation = await KeyRing(config, connection).rotate(if_older_than or 0, take_over)
    _report_rotation(rotation, as_json)


@keys.command()
@operator_command
async def prepare(config: Config, as_json: bool) -> None:
    """Make and publish the next key, without signing with it yet."""
    async with connect(config) as connection:
        key = await KeyRing(config, connection).prepare()
    print_result(as_json, plain(key), f"Key {key.kid} is next. Sign with it by `capgate keys activate {key.kid}`.")


@keys.command(cls=KidCommand)
@click.argument("kid")
@operator_command
async def activate(config: Config, kid: str, as_json: bool) -> None:
    """Sign with a key that is next, or again with one that is retiring."""
    async with connect(config) as connection:
        _report_rotation(await _activate(connection, await _find(connection, kid)), as_json)


@keys.command(cls=KidCommand)
@click.argument("kid")
@operator_command
async def retire(config: Config, kid: str, as_json: bool) -> None:
    """Stop accepting a next or retiring key now, for good."""
    async with connect(config) as connection:
        key = (await connection.operator.RetireKey(pb.RetireKeyRequest(kid=(await _find(connection, kid)).kid))).key
    print_result(as_json, plain(key), f"Key {key.kid} is retired.")


@keys.command(cls=KidCommand)
@click.argument("kid")
@operator_command
async def revoke(config: Config, kid: str, as_json: bool) -> None:
    """For a stolen key: fail all its tokens now and for good, and void the approvals asked under it.

    It needs no access to the signer. Honest sessions go on with a new key.
    """
    async with connect(config) as connection:
        key = await _find(connection, kid)
        answer = await connection.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_KEY, value=kid))
        active = await _successor(config, connection, key)
    if as_json:
        revoked = {"kid": kid, "issuer": key.issuer, "state": "revoked", "active": active.kid if active else None}
        print_json(revoked | plain(answer))
        return
    click.echo(f"Key {kid} is revoked.")
    follows = f"signs with {active.kid}" if active else "has no active key: its next launcher to mint makes one"
    click.echo(f"Issuer {quoted(key.issuer)} {follows}.")
    if answer.voided_approvals:
        click.echo(visible(f"Approvals now void: {', '.join(answer.voided_approvals)}"))
    click.echo("Sessions that made a call under it:")
    print_sessions(plain(answer)["sessions"], "None.")


async def _successor(config: Config, connection: Connection, revoked: pb.Key) -> pb.Key | None:
    """The issuer's active key: a new one, if the signer happens to be at hand."""
    try:
        active = newest(await list_keys(connection, revoked.issuer), pb.KEY_STATE_ACTIVE)
        if active or issuer_name(config) != revoked.issuer:
            return active
        ring = KeyRing(config, connection)
        return await ring.signing_key() if await ring.holds(revoked) else None
    except CapgateError:
        return None


async def _find(connection: Connection, kid: str) -> pb.Key:
    for key in await list_keys(connection):
        if key.kid == kid:
            return key
    raise NotFound(f"No key has the kid {quoted(kid)}. See `capgate keys list`.")


async def _activate(connection: Connection, key: pb.Key) -> Rotation:
    if key.state == pb.KEY_STATE_ACTIVE:
        return Rotation(key)
    active = newest(await list_keys(connection, key.issuer), pb.KEY_STATE_ACTIVE)
    return Rotation(await keyring.activate(connection, key, active), active, changed=True)


def _report_rotation(rotation: Rotation, as_json: bool) -> None:
    key, old = rotation.active, rotation.replaced
    text = f"Issuer {quoted(key.issuer)} {'now' if rotation.changed or old else 'still'} signs with {key.kid}"
    if old:
        text += "." if rotation.changed else ", from another rotation at the same moment."
        text += f"\nKey {old.kid} verifies until its last token has expired, and then retires."
    else:
        text += "." if rotation.changed else f", which is {_roughly(key.created)} old."
    print_result(as_json, plain(key) | {"rotated": rotation.changed, "replaced": old.kid if old else None}, text)


def _roughly(instant: Any) -> str:
    """The time between now and then, in its largest unit."""
    seconds = abs(time.time() - seconds_of(instant))
    unit = next((unit for unit in (DAY, HOUR, MINUTE) if seconds >= unit), 1)
    return format_duration(seconds // unit * unit)
