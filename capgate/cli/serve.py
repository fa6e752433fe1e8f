"""`capgate serve`: the long-running services."""

import click

from authz.config.file import Config
from authz.telemetry.logs import log_as_json
from capgate.cli.options import config_option, coroutine
from capgate.cli.serve_console import console
from capgate.cli.serve_launcher import launcher
from capgate.cli.serve_tools import tools


@click.group()
def serve() -> None:
    """Run one of the long-running services."""


@serve.command()
@click.option("--listen", metavar="ADDRESS", help="HOST:PORT or unix:PATH. Default: `authz.listen`, else its address.")
@config_option
@coroutine
async def authz(config: Config, listen: str | None) -> None:
    """Run the decision service, until SIGTERM."""
    from authz.server.serve import serve as serve_authz

    log_as_json()
    await serve_authz(config, listen)


serve.add_command(console)
serve.add_command(launcher)
serve.add_command(tools)
