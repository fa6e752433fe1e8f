"""The batcher of a service that has telemetry. One that has none runs no line of this."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from authz.common.telemetry import Telemetry
from authz.server.batcher import Batcher, Request
from authz.server.callers import Caller
from authz.server.engine import Engine

Observer = Callable[[Sequence[Request], Sequence[Any], int, int], None]
"""Takes requests, their answers, and the times of arrival and answer in nanoseconds."""


class ObservedBatcher(Batcher):
    def __init__(self, engine: Engine, telemetry: Telemetry) -> None:
        super().__init__(engine)
        self._observers: list[Observer] = []
        if telemetry.monitor:
            from authz.server.metrics import Metrics

            metrics = Metrics(telemetry.monitor, engine)
            metrics.queued.set_function(lambda: self.admission.calls)
            self._observers.append(metrics.answered)
        if telemetry.traces:
            from authz.server.spans import record_spans

            self._observers.append(record_spans)

    async def submit(self, requests: Sequence[Request], caller: Caller, is_unary: bool = False) -> list[Any]:
        started = time.time_ns()
        answers = await super().submit(requests, caller, is_unary)
        ended = max(started, time.time_ns())
        for observer in self._observers:
            observer(requests, answers, started, ended)
        return answers
