"""The start of a session, for `run`, `mcp` and `capgate.session`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from authz.config.file import Config
from launcher.opening import Hosting
from launcher.scope_request import ScopeRequest
from launcher.session import LiveSession, launch_session

log = logging.getLogger("capgate")


@asynccontextmanager
async def hosted_session(
    config: Config, asked: ScopeRequest, use: Hosting, serves_mcp: bool = True
) -> AsyncIterator[LiveSession]:
    """An embedded start applies the policy without `policy check`, so this warns of the rules that cannot work."""
    async with launch_session(config, asked, use, serves_mcp) as session:
        if session.launcher.embedded:
            await asyncio.to_thread(_warn_of_broken_rules, config)
        yield session


def _warn_of_broken_rules(config: Config) -> None:
    from capgate.policy.check import policy_notices

    for notice in policy_notices(config):
        log.warning("%s", notice)
