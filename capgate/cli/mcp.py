"""`capgate mcp`."""

import sys

import click

from authz.config.file import Config
from capgate.cli.options import config_option
from capgate.cli.scope_options import scope_options
from capgate.cli.signals import run_until_signal
from capgate.hosting import hosted_session
from launcher.opening import Hosting
from launcher.scope_request import ScopeRequest
from launcher.user_input import check_user_input


@click.command()
@scope_options
@config_option
def mcp(config: Config, asked: ScopeRequest) -> None:
    """A session as an MCP server on stdio: the line that goes into a desktop client's config."""
    sys.exit(run_until_signal(_serve(config, asked)))


async def _serve(config: Config, asked: ScopeRequest) -> int:
    async with hosted_session(config, asked, Hosting("capgate mcp", takes_late_tools=True)) as session:
        await check_user_input(session)
        await session.server.serve_stdio()
    return 0
