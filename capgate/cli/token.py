"""`capgate token`."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from authz.client.embedded import connect
from authz.config.file import Config
from authz.formats.text import visible
from authz.formats.times import format_time
from authz.system.textfile import decode_text, read_text
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError
from authz.vocabulary.reasons import Reason
from capgate.cli.options import config_option, config_path_option, coroutine, duration, json_option
from capgate.cli.output import print_fields, print_json
from capgate.cli.scope_options import scope_options
from launcher.inspection import TokenStatus, Unverified, parse_token, verdict_on
from launcher.scope_request import ScopeRequest

_TIME_CLAIMS = ("iat", "nbf", "exp", "auth_time")


@click.group()
def token() -> None:
    """Mint and inspect tokens."""


@token.command()
@scope_options
@click.option("--ttl", type=duration, metavar="DURATION", help="Its life: at most the profile's `ttl`, or 1h if unset.")
@click.option("--parent", metavar="FILE", help="Mint for a sub-agent of this token's session. `-` reads stdin.")
@click.option("--no-tickets", is_flag=True, help="With --parent: pass on none of its tickets.")
@config_option
@coroutine
async def mint(config: Config, asked: ScopeRequest, ttl: int | None, parent: str | None, no_tickets: bool) -> None:
    """Print the token of a new session, for a shared tool server. Nothing renews it.

    With --parent, what is left out is as in the parent, and asking for more than it has is refused.
    """
    from launcher import opening
    from launcher.host import start_launcher

    if no_tickets:
        if asked.tickets:
            raise click.UsageError("Give --ticket or --no-tickets, not both.")
        asked = replace(asked, tickets=())
    parent_token = None if parent is None else _read_token(parent).token
    async with start_launcher(config) as launcher:
        click.echo(await opening.mint(launcher, asked, ttl, parent_token))


@token.command()
@click.argument("file")
@json_option
@config_path_option
@coroutine
async def inspect(config_path: str | None, file: str, as_json: bool) -> None:
    """Show what the token in FILE says, and whether authz accepts it. `-` reads stdin.

    Exits with 1 unless it verified.
    """
    read = _read_token(file)
    try:
        async with connect(Config(config_path)) as connection:
            verdict = await verdict_on(connection, read.token)
    except CapgateError as error:
        verdict = TokenStatus(Reason.UNAVAILABLE, f"authz could not be asked. {error}")
    verified = verdict.reason is Reason.ALLOWED
    if as_json:
        print_json({"verified": verified, **verdict._asdict(), "header": read.header, "claims": read.claims})
    else:
        click.echo("Verified: authz accepts this token now." if verified else _not_verified(verdict))
        shown = {visible(name): _readable(name, value) for name, value in read.claims.items()}
        print_fields(shown | {"kid": read.header.get("kid")})
    sys.exit(0 if verified else 1)


def _not_verified(verdict: TokenStatus) -> str:
    return visible(f"NOT VERIFIED ({verdict.reason}). {verdict.message}") + "\nThis is only what it claims:"


def _readable(name: str, value: Any) -> Any:
    if name in _TIME_CLAIMS:
        with suppress(TypeError, ValueError, OverflowError, OSError):
            return format_time(value)
    return "none" if value == [] else value


def _read_token(file: str) -> Unverified:
    most = 4 * limits.TOKEN_BYTES  # As UTF-32.
    if file == "-":
        return parse_token(decode_text(sys.stdin.buffer.read(most) if sys.stdin else b"", "stdin"), "stdin")
    if "eyJ" in file and file.count(".") == 2 and len(file) > 100:
        raise ConfigError("That is a token, not a file. Other users can see arguments: give a file, or `-` for stdin.")
    return parse_token(read_text(Path(file), most), file)
