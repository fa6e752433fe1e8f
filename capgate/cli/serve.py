"""`capgate serve`: the long-running services. Each imports only its own code."""

import click

from authz.config.file import Config
from authz.telemetry.logs import log_as_json
from capgate.cli.options import config_option, coroutine


@click.group()
def serve() -> None:
    """Run one of the long-running services."""
    log_as_json()


@serve.command()
@click.option("--listen", metavar="ADDRESS", help="HOST:PORT or unix:PATH. Default: `authz.listen`, else its address.")
@config_option
@coroutine
async def authz(config: Config, listen: str | None) -> None:
    """Run the decision service, until SIGTERM."""
    from authz.server.serve import serve

    await serve(config, listen)


@serve.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `http:`.")
@config_option
@coroutine
async def tools(config: Config, listen: str | None) -> None:
    """Serve the config's servers as MCP at /mcp, to bearers of a token.

    It also runs the deferred calls that are approved. It never pins: run `capgate pin` first.
    """
    from launcher.tool_service import serve_tools

    await serve_tools(config, listen)


@serve.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `launcher:`.")
@config_option
@coroutine
async def launcher(config: Config, listen: str | None) -> None:
    """Give tokens to back ends, by OAuth token exchange.

    It never pins: run `capgate pin` first.
    """
    from launcher.service.serving import serve

    await serve(config, listen)


@serve.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `console:`.")
@config_option
@coroutine
async def console(config: Config, listen: str | None) -> None:
    """Serve the console to many people, who sign in with OIDC.

    It never runs a tool: `capgate serve tools` runs the deferred calls that are approved.
    """
    from capgate.console.serving import serve

    await serve(config, listen)
