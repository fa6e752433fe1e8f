"""Instants as people type them into a filter."""

import time
from datetime import UTC, datetime

from authz.common.text import quoted
from authz.common.times import parse_duration


def instant(text: str) -> float:
    """Seconds since the epoch, from `2h` (ago), `2026-03-01` or RFC 3339. With no offset it is UTC, as the log is."""
    text = text.strip()
    try:
        return max(time.time() - parse_duration(text), 0)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text.upper())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{quoted(text)} is not a time. Write an age such as 2h or 30d, or 2026-03-01, or 2026-03-01T09:30Z."
        ) from None
