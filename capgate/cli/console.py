"""`capgate console`: approvals, sessions and the log in a browser."""

import asyncio
import contextlib
import socket
from functools import partial

import click

from authz.client.embedded import connect
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.formats.text import visible
from authz.system import platform
from authz.system.asgi import serving
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, NotPermitted
from capgate.cli.options import config_option
from capgate.console.access import ROLES
from capgate.console.one_time_link import HOST, OneTimeLink
from capgate.operator.approving import see_through

_LAST_SECONDS = 10
"""A decision that is on its way when Ctrl-C comes still gets its answer."""


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. Default: any free one.")
@config_option
def console(config: Config, port: int) -> None:
    """Serve the console on loopback, acting with your credential. It prints a link that works once."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on {HOST}:{port}: {error.strerror}. Choose another --port.") from None
    with listener, contextlib.suppress(KeyboardInterrupt):
        platform.run(_serve(config, listener))


async def _serve(config: Config, listener: socket.socket) -> None:
    async with connect(config) as authz:
        caller = await authz.operator.GetCaller(pb.GetCallerRequest())
        if caller.role not in ROLES:
            raise NotPermitted(f"This certificate is a {caller.role}'s. Use an approver's, an auditor's or an admin's.")
        run_call = None if configured_endpoint(config) else partial(see_through, config, authz)
        gate = OneTimeLink(authz, caller, listener.getsockname()[1], run_call)
        async with serving(gate.app(), listener, grace_seconds=_LAST_SECONDS):
            # The link is not handed to a browser: other users can read a process's arguments.
            click.echo(f"The console acts as {visible(caller.name)} ({caller.role}). This link works once:", err=True)
            click.echo(gate.link)
            click.echo("Ctrl-C ends it.", err=True)
            await asyncio.Event().wait()
