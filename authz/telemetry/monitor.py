"""Metrics and probes in plain HTTP. Kubernetes cannot probe a gRPC port that asks for a client certificate."""

import asyncio
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from authz.system.asgi import serving

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_HEAD_SECONDS = 5
_CLOSE = {"connection": "close"}


class Monitor:
    """Serves from a thread of its own, so it answers even while the service's event loop is stuck."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        dual_stack = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=dual_stack)
        self.port: int = listener.getsockname()[1]
        self.registry = CollectorRegistry()
        self.probes: dict[str, Callable[[], bool]] = {"/healthz": lambda: True, "/readyz": lambda: False}
        ProcessCollector(registry=self.registry)
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),), name="monitor", daemon=True)
        self._thread.start()

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, registry=self.registry)

    def histogram(self, name: str, meaning: str, *labels: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
        return Histogram(name, meaning, labels, buckets=buckets, registry=self.registry)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, registry=self.registry).set_function(read)

    def depend_on_authz(self, answers: Callable[[], bool]) -> None:
        """For a client of authz, which is ready only while that answers."""
        self.gauge("capgate_authz_up", "1 while authz answers.", answers)
        self.probes["/readyz"] = answers

    def stop(self) -> None:
        self._stopped.set_result(None)
        self._thread.join()

    async def _serve(self, listener: socket.socket) -> None:
        app = Starlette(routes=[Route("/{path:path}", self._answer)])
        async with serving(app, listener, head_seconds=_HEAD_SECONDS):
            await asyncio.wrap_future(self._stopped)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        if path == "/metrics":
            encode, content_type = choose_encoder(request.headers.get("accept", ""))
            return Response(encode(self.registry), headers=_CLOSE | {"content-type": content_type})
        if probe := self.probes.get(path):
            status = HTTPStatus.OK if probe() else HTTPStatus.SERVICE_UNAVAILABLE
            return PlainTextResponse(f"{status.phrase}\n", status, _CLOSE)
        return PlainTextResponse("There are /metrics, /healthz and /readyz.\n", HTTPStatus.NOT_FOUND, _CLOSE)
