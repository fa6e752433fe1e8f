"""What `serve authz` counts. A label's value is an enum's, or a name in the policy, the pins or a certificate."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from authz.audit.records import DecisionRecord, OutcomeRecord
from authz.decision.caller import Caller
from authz.decision.unit_of_work import UnitOfWork
from authz.decision.values import Reply
from authz.formats.certificates import parse_peer
from authz.formats.roles import Role
from authz.server.messages import WireRequest
from authz.server.service import AuthzService
from authz.telemetry.monitor import Monitor
from authz.token.keys import KeyState
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Decision, Reason

_RECORDS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_IN_USE_SECONDS = 10 * limits.MINUTE
_SERVICE_ROLES = (Role.TOOL_SERVER, Role.LAUNCHER, Role.CONSOLE)
_COUNTED_REFUSALS = {*Reason, "invalid_client", "invalid_grant", "host_not_allowed"}


class Metrics:
    def __init__(self, monitor: Monitor, service: AuthzService) -> None:
        self._engine = engine = service.engine
        self._decisions = monitor.counter("capgate_decisions", "Answers to checks.", "tool", "effect", "reason")
        self._seconds = monitor.histogram("capgate_decision_seconds", "From a check's arrival to its answer.")
        self._observed = monitor.counter(
            "capgate_observed", "Calls that enforcing would have stopped.", "profile", "tool", "effect", "reason"
        )
        self._outcomes = monitor.counter("capgate_outcomes", "What became of allowed calls.", "outcome")
        self._records = monitor.histogram("capgate_commit_records", "Audit records in one commit.", buckets=_RECORDS)
        self._refusals = monitor.counter("capgate_refusals", "Refusals that are no call's denial.", "reason")
        queue = service.batcher.queue_limit
        monitor.gauge("capgate_queued_calls", "Checks and outcomes that wait for their commit.", lambda: queue.calls)
        monitor.gauge("capgate_policy_version", "The policy in force.", lambda: engine.authority.policy.version)
        monitor.gauge("capgate_active_key_age_seconds", "Of the oldest active signing key.", self._key_age)
        engine.listeners.append(self._committed)

    def answered(self, requests: Sequence[WireRequest], answers: Sequence[Reply], started: int, ended: int) -> None:
        pinned = self._engine.authority.policy.definitions
        for request, answer in zip(requests, answers, strict=True):
            if isinstance(request, pb.CheckRequest) and isinstance(answer, Decision):
                tool = request.tool if request.tool in pinned else "other"
                self._decisions.labels(tool, answer.effect, answer.reason).inc()
                self._seconds.observe((ended - started) / 1e9)

    def _committed(self, work: UnitOfWork) -> None:
        if work.records:
            self._records.observe(len(work.records))
        for reason in work.refusals:
            self._refusals.labels(reason if reason in _COUNTED_REFUSALS else "other").inc()
        for record in work.records:
            if type(record) is OutcomeRecord:
                self._outcomes.labels(record.outcome).inc()
            elif type(record) is DecisionRecord and (would := record.would):
                self._observed.labels(record.profile, record.tool, would.effect, would.reason).inc()

    def _key_age(self) -> float:
        keys = self._engine.authority.keys.values()
        return max((time.time() - key.created for key in keys if key.state is KeyState.ACTIVE), default=0)


class CertificateExpiry(Collector):
    """Of authz itself, and of each service that has called lately. Of several under one name, the first to expire."""

    def __init__(self, monitor: Monitor, own: Path) -> None:
        self._own = own
        self._last_seen: dict[Caller, float] = {}
        monitor.registry.register(self)

    def saw(self, caller: Caller) -> None:
        if caller.role in _SERVICE_ROLES:
            self._last_seen[caller] = time.monotonic()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        in_use = [each for each, seen in self._last_seen.copy().items() if time.monotonic() < seen + _IN_USE_SECONDS]
        latest_first = sorted(in_use, key=lambda caller: -caller.expires)
        expiries = {(caller.role, caller.name): caller.expires for caller in latest_first}
        with suppress(OSError, ValueError):  # It may be half replaced, or of another PKI's form.
            own = parse_peer(self._own.read_bytes())
            expiries[own.identity.role, own.identity.name] = own.expires
        gauge = GaugeMetricFamily(
            "capgate_certificate_expiry_timestamp_seconds",
            "When a certificate in use expires.",
            labels=("role", "name"),
        )
        for labels, expires in expiries.items():
            gauge.add_metric(labels, expires)
        yield gauge
