"""capgate serve console"""

import asyncio

import click

from authz.config.file import Config
from authz.system import platform
from authz.telemetry.logs import log_as_json
from capgate.cli.options import config_option, coroutine


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `console:`.")
@config_option
@coroutine
async def console(config: Config, listen: str | None) -> None:
    """Serve the console to many people, who sign in with OIDC.

    It never runs a tool: `capgate serve tools` runs the deferred calls that are approved.
    """
    from authz.client.embedded import connect
    from authz.config.listener import Listener
    from authz.identity.provider import IdentityProvider
    from authz.identity.settings import identity_settings
    from authz.telemetry.settings import telemetry
    from capgate.console.serving import serve
    from capgate.console.settings import console_settings

    log_as_json()
    provider, settings = IdentityProvider(identity_settings(config)), console_settings(config)
    listener, stop = Listener.open(config, "console", settings, listen), asyncio.Event()
    platform.on_stop_signal(lambda _: stop.set())
    with listener.socket, telemetry(config, "capgate-console") as observing:
        async with connect(config) as authz:
            await serve(authz, provider, settings, listener, observing, stop)
