"""Where the proxy's refusals are recorded."""

import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

RecordRefusal = Callable[[str], Awaitable[None]]


async def log_refusal(detail: str) -> None:
    log.warning("The sandbox refused a connection: %s", detail)
