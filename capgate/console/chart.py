"""Allowed, denied and pending calls over time, as the numbers that the template draws."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from authz.v1 import operator_pb2 as pb
from authz.vocabulary.limits import DAY, HOUR, MINUTE

SERIES = {"allow": "allowed", "pending": "pending", "deny": "denied"}
"""From the bottom of a bar up: the effect, and its field in a count."""


class Span(NamedTuple):
    title: str
    bucket_seconds: int
    buckets: int
    time_format: str

    def start(self, now: float) -> int:
        """Where the first bucket begins: at a round time, chosen so that the last bucket holds `now`."""
        return (int(now) // self.bucket_seconds - self.buckets + 1) * self.bucket_seconds


SPANS = {
    "1h": Span("Hour", MINUTE, 60, "%H:%M"),
    "24h": Span("Day", 30 * MINUTE, 48, "%H:%M"),
    "7d": Span("Week", 3 * HOUR, 56, "%a %H:%M"),
    "30d": Span("Month", DAY, 30, "%d %b"),
}


class Bar(NamedTuple):
    label: str
    counts: dict[str, int]


class Chart(NamedTuple):
    bars: list[Bar]
    totals: dict[str, int]
    top: int
    """A round, even number that no bar exceeds."""


def chart_of(span: Span, start: int, counted: Iterable[pb.DecisionCount]) -> Chart:
    by_start = {count.start.seconds: count for count in counted}
    bars = []
    for begins in range(start, start + span.buckets * span.bucket_seconds, span.bucket_seconds):
        count = by_start.get(begins, pb.DecisionCount())
        label = datetime.fromtimestamp(begins, UTC).strftime(span.time_format)
        bars.append(Bar(label, {effect: getattr(count, field) for effect, field in SERIES.items()}))
    tallest = max(1, *(sum(bar.counts.values()) for bar in bars))
    step = 2 * 10 ** max(len(str(tallest - 1)) - 1, 0)
    totals = {effect: sum(bar.counts[effect] for bar in bars) for effect in SERIES}
    return Chart(bars, totals, math.ceil(tallest / step) * step)
