"""What `run` and `mcp` share: a session that has the process to itself."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from authz.config.file import Config
from launcher.opening import Hosting
from launcher.scope_request import ScopeRequest
from launcher.session import LiveSession, launch_session


@asynccontextmanager
async def hosted_session(config: Config, asked: ScopeRequest, use: Hosting) -> AsyncIterator[LiveSession]:
    """An embedded start applies the policy without `policy check`, so this warns of the rules that cannot work."""
    async with launch_session(config, asked, use, serves_mcp=True) as session:
        if session.launcher.embedded:
            from capgate.policy.check import policy_notices

            for notice in policy_notices(config):
                click.echo(f"capgate: {notice}", err=True)
        yield session
