"""What `serve authz` counts. No label takes its value from a caller: each is an enum's, or a pinned tool's name."""

import time
from collections.abc import Sequence
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

from authz.audit.records import OutcomeRecord
from authz.client.wire import EFFECTS, REASONS
from authz.common.monitor import SECONDS_BUCKETS, Monitor
from authz.server.batcher import Request
from authz.server.books import Books
from authz.server.engine import Engine
from authz.token.keys import KeyState
from authz.v1 import decision_pb2 as pb

_RECORDS_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


class Metrics:
    def __init__(self, monitor: Monitor, engine: Engine) -> None:
        self._engine = engine
        into: dict[str, Any] = {"registry": monitor.registry}
        self._decisions = Counter("capgate_decisions", "Answers to checks.", ("tool", "effect", "reason"), **into)
        self._seconds = Histogram(
            "capgate_decision_seconds", "From a check's arrival to its answer.", buckets=SECONDS_BUCKETS, **into
        )
        self._outcomes = Counter("capgate_outcomes", "What became of allowed calls.", ("outcome",), **into)
        self._records = Histogram(
            "capgate_commit_records", "Audit records in one commit.", buckets=_RECORDS_BUCKETS, **into
        )
        self.queued = Gauge("capgate_queued_calls", "Checks and outcomes that wait for their commit.", **into)
        monitor.gauge("capgate_policy_version", "The policy in force.", lambda: engine.authority.policy.version)
        monitor.gauge("capgate_active_key_age_seconds", "Of the oldest active signing key.", self._key_age)
        engine.listeners.append(self._committed)

    def answered(self, requests: Sequence[Request], answers: Sequence[Any], started: int, ended: int) -> None:
        pinned = self._engine.authority.policy.definitions
        for request, answer in zip(requests, answers, strict=True):
            if isinstance(request, pb.CheckRequest):
                tool = request.tool if request.tool in pinned else "other"
                self._decisions.labels(tool, EFFECTS.from_wire[answer.effect], REASONS.from_wire[answer.reason]).inc()
                self._seconds.observe((ended - started) / 1e9)

    def _committed(self, books: Books) -> None:
        if books.records:
            self._records.observe(len(books.records))
        for record in books.records:
            if type(record) is OutcomeRecord:
                self._outcomes.labels(record.outcome).inc()

    def _key_age(self) -> float:
        keys = self._engine.authority.keys.values()
        return max((time.time() - key.created for key in keys if key.state is KeyState.ACTIVE), default=0)
