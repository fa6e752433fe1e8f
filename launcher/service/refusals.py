"""Counting and recording refused credentials.

Only refusals are limited. Behind a proxy a stranger has the same address as an honest client, and anyone can give a
client's name, so a limit that also stopped the right secret would let the stranger lock that client out.
"""

import logging
import time
from collections import Counter

from authz.client import Connection
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError
from launcher.service.oauth import OAuthError

log = logging.getLogger("capgate.launcher")

_REFUSALS_PER_MINUTE = 10
"""It is counted for each combination of address, client, person and error."""
_SOURCES_PER_MINUTE = 1000


class Refusals:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._counting_since = time.monotonic()

    async def record(self, error: OAuthError, address: str, client: str) -> bool:
        """Gives False, and records nothing, if the source is over its limit. `client` is a known name or empty."""
        if not self._admits((address, client, error.principal, error.code)):
            return False
        fields = {"reason": error.code, "detail": str(error), "client": client, "address": address}
        log.warning("refused", extra={"fields": fields})
        request = pb.RecordRefusalRequest(**fields, principal=error.principal)
        try:
            await self._connection.operator.RecordRefusal(request, timeout=self._connection.endpoint.timeout)
        except CapgateError as fault:
            log.warning("The refusal is not in the audit log. %s", fault)
        return True

    def _admits(self, source: tuple[str, ...]) -> bool:
        if time.monotonic() > self._counting_since + limits.MINUTE:
            self._counts, self._counting_since = Counter(), time.monotonic()
        if source not in self._counts and len(self._counts) >= _SOURCES_PER_MINUTE:
            return False
        self._counts[source] += 1
        return self._counts[source] <= _REFUSALS_PER_MINUTE
