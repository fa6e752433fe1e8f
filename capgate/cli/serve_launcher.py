"""capgate serve launcher"""

import asyncio

import click

from authz.config.file import Config
from authz.system import platform
from authz.telemetry.logs import log_as_json
from capgate.cli.options import config_option, coroutine


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `launcher:`.")
@config_option
@coroutine
async def launcher(config: Config, listen: str | None) -> None:
    """Give tokens to back ends, by OAuth token exchange.

    It never pins: run `capgate pin` first.
    """
    from launcher.service.serving import serve

    log_as_json()
    stop = asyncio.Event()
    platform.on_stop_signal(lambda _: stop.set())
    await serve(config, listen, stop)
