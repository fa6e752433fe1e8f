"""Durations and instants as people write and read them."""

import re
import time
from datetime import UTC, datetime

from authz.formats.text import quoted
from authz.vocabulary.limits import DAY, HOUR, MINUTE

_UNIT_SECONDS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_DURATION = re.compile("".join(f"(?:([0-9]{{1,9}}){unit} ?)?" for unit in _UNIT_SECONDS))


def parse_duration(text: object) -> int:
    """Seconds, from `45s`, `5m`, `1h30m` or `30d`. Raises ValueError for anything else, zero included."""
    match = _DURATION.fullmatch(text) if isinstance(text, str) else None
    counts = match.groups("0") if match else ()
    if seconds := sum(int(count) * unit for count, unit in zip(counts, _UNIT_SECONDS.values(), strict=False)):
        return seconds
    raise ValueError(f"{quoted(text)} is not a duration. Write whole units above zero: 45s, 5m, 1h30m or 30d.")


def format_duration(seconds: float) -> str:
    left, parts = int(seconds), []
    for unit, size in _UNIT_SECONDS.items():
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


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


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
