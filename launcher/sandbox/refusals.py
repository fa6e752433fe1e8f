"""Where the proxy's refusals are recorded."""

import logging
from collections.abc import Awaitable, Callable

from authz.client import Connection
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import CapgateError

log = logging.getLogger(__name__)

RecordRefusal = Callable[[str], Awaitable[None]]

_RECORD_SECONDS = 5


async def log_refusal(detail: str) -> None:
    log.warning("The sandbox refused a connection: %s", detail)


def audit_refusals(connection: Connection, client: str, session: str = "") -> RecordRefusal:
    """Writes each refusal to the audit log or, if authz cannot be reached, to this process's own log."""

    async def record(detail: str) -> None:
        request = pb.RecordRefusalRequest(reason="host_not_allowed", detail=detail, client=client, session=session)
        try:
            await connection.operator.RecordRefusal(request, timeout=_RECORD_SECONDS)
        except CapgateError:
            await log_refusal(detail)

    return record
