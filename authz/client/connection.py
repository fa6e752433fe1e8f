"""Channels to the replicas of authz, and stubs that fail over between them."""

import asyncio
import json
import os
import random
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import grpc

from authz.system.shield import shielded
from authz.v1.decision_pb2_grpc import DecisionServiceStub
from authz.v1.operator_pb2_grpc import OperatorServiceStub
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError, NotFound, NotPermitted, Refused, Unavailable

if TYPE_CHECKING:
    from authz.v1.decision_pb2_grpc import DecisionServiceAsyncStub
    from authz.v1.operator_pb2_grpc import OperatorServiceAsyncStub

T = TypeVar("T")
Operator: TypeAlias = "OperatorServiceAsyncStub"

DEFAULT_TIMEOUT_SECONDS = 5
RECONNECT_SECONDS = 1.0
"""How long a call goes on trying while no replica can be reached."""
RETRY_PAUSE_SECONDS = 0.05
ID_TOKEN_KEY = "capgate-id-token"
"""The metadata that carries a signed-in person's ID token."""
_CALL_TIMEOUT_SECONDS = 30
_CLOSE_SECONDS = 0.5
_CANCEL_SECONDS = 0.05
_JWT = re.compile(r"[A-Za-z0-9_.=-]+")
_BOILERPLATE = re.compile(r"^.*; last error: [A-Z_]+: \S+: |addr: \S+ error: ")
"""What gRPC puts around the cause of a failed connection."""

ERRORS: dict[grpc.StatusCode, type[CapgateError]] = {
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.PERMISSION_DENIED: NotPermitted,
    grpc.StatusCode.FAILED_PRECONDITION: Refused,
    grpc.StatusCode.INVALID_ARGUMENT: ConfigError,
}
"""Any other status is Unavailable."""

MESSAGE_SIZE_OPTIONS = [
    ("grpc.max_send_message_length", limits.GRPC_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", limits.GRPC_MESSAGE_BYTES),
]
KEEPALIVE_MS = 10_000
_CHANNEL_OPTIONS = [
    *MESSAGE_SIZE_OPTIONS,
    # Neither $https_proxy nor a DNS record may redirect this connection.
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    # The default back-off grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
]


class TlsFiles(NamedTuple):
    ca: Path
    cert: Path
    key: Path

    def read(self) -> tuple[bytes, bytes, bytes]:
        try:
            return self.ca.read_bytes(), self.cert.read_bytes(), self.key.read_bytes()
        except OSError as error:
            raise ConfigError(
                f"{error.filename}: cannot be read: {error.strerror}. Check ca, cert and key under `authz:`."
            ) from None

    def stamp(self) -> tuple[int, ...]:
        """Changes when one of the files is replaced."""
        try:
            return tuple(path.stat().st_mtime_ns for path in self)
        except OSError:
            return ()

    def check(self) -> None:
        """gRPC takes any files, and then fails every handshake without a word."""
        try:
            trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            trial.load_cert_chain(self.cert, self.key, password="")
            trial.load_verify_locations(self.ca)
        except OSError:
            raise ConfigError(
                f"{self.cert}, {self.key} and {self.ca} must be a certificate, its key and a CA, in PEM."
            ) from None


@dataclass(frozen=True)
class Endpoint:
    addresses: tuple[str, ...]
    tls: TlsFiles | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def to_json(self) -> str:
        """For handing to a child process. It holds paths, and no secret."""
        tls = [os.fspath(path) for path in self.tls] if self.tls else None
        return json.dumps({"addresses": self.addresses, "tls": tls, "timeout": self.timeout})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        data = json.loads(text)
        tls = TlsFiles(*map(Path, data["tls"])) if data["tls"] else None
        return cls(tuple(data["addresses"]), tls, data["timeout"])


class Replica:
    """One address. Its channel is made anew when the certificates are renewed."""

    def __init__(self, address: str, tls: TlsFiles | None) -> None:
        if tls is None and not address.startswith("unix:"):
            raise ConfigError(f"{address}: TCP is always mutual TLS. Set ca, cert and key under `authz:`.")
        self.address = address
        self._tls = tls
        self._stamp: tuple[int, ...] | None = None
        self._channels: list[grpc.aio.Channel] = []
        self._avoid_until = 0.0
        self._under_way: set[asyncio.Future[Any]] = set()

    def channel(self) -> grpc.aio.Channel:
        stamp = self._tls.stamp() if self._tls else ()
        if stamp != self._stamp:
            try:
                if self._tls and self._channels:
                    self._tls.check()
                # An older channel stays open, since calls may be under way on it.
                self._channels.append(self._open())
            except ConfigError:
                if not self._channels:
                    raise  # Later, the files may only be half replaced, and the earlier certificate stays in use.
            self._stamp = stamp
        return self._channels[-1]

    def avoid(self) -> None:
        """Puts this replica last for a moment."""
        self._avoid_until = time.monotonic() + RECONNECT_SECONDS

    def avoided_until(self, now: float) -> float:
        return max(self._avoid_until, now)

    def track(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """`close` waits for it. If gRPC ends a call after its event loop has closed, the error hits the next loop."""
        task = asyncio.ensure_future(work)
        self._under_way.add(task)
        task.add_done_callback(self._forget)
        return task

    async def close(self) -> None:
        await self._settle(_CLOSE_SECONDS)
        for channel in self._channels:
            await channel.close(None)
        await self._settle(_CANCEL_SECONDS)

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._under_way.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have gone.

    async def _settle(self, seconds: float) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=seconds)

    def _open(self) -> grpc.aio.Channel:
        if self._tls is None or self.address.startswith("unix:"):
            return grpc.aio.insecure_channel(self.address, _CHANNEL_OPTIONS)
        ca, cert, key = self._tls.read()
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        return grpc.aio.secure_channel(f"dns:///{self.address}", credentials, _CHANNEL_OPTIONS)


class Connection:
    """`operator` and `decisions` are the generated stubs, but fail over and raise CapgateError.

    Their streaming calls are for `async for` alone.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.replicas = [Replica(address, endpoint.tls) for address in endpoint.addresses]
        self._turn = random.randrange(len(self.replicas))
        channel = cast("grpc.aio.Channel", _FailoverChannel(self))
        self.operator: OperatorServiceAsyncStub = OperatorServiceStub(channel)
        self.decisions: DecisionServiceAsyncStub = DecisionServiceStub(channel)

    def operator_for(self, id_token: str) -> Operator:
        """A stub whose calls are those of the person who signed in to the console with this token."""
        if not _JWT.fullmatch(id_token):
            raise NotPermitted("The ID token is not a JWT. Sign in again.")
        return OperatorServiceStub(cast("grpc.aio.Channel", _FailoverChannel(self, [(ID_TOKEN_KEY, id_token)])))

    def next_replica(self) -> Replica:
        """Each in turn, passing over those that failed a moment ago."""
        if len(self.replicas) == 1:
            return self.replicas[0]
        self._turn = (self._turn + 1) % len(self.replicas)
        now = time.monotonic()
        in_turn = self.replicas[self._turn :] + self.replicas[: self._turn]
        return min(in_turn, key=lambda replica: replica.avoided_until(now))

    async def close(self) -> None:
        for replica in self.replicas:
            await replica.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def translate(error: grpc.aio.AioRpcError, replica: Replica) -> CapgateError:
    if kind := ERRORS.get(error.code()):
        return kind(error.details())
    return Unavailable(
        f"authz at {replica.address} is unavailable: {_BOILERPLATE.sub('', error.details() or '')}. "
        "Check that it runs, and the address and certificates under `authz:`."
    )


class _FailoverChannel:
    """As much of a channel as a generated stub needs."""

    def __init__(self, connection: Connection, metadata: Sequence[tuple[str, str]] = ()) -> None:
        self._connection = connection
        self._metadata = tuple(metadata)

    def unary_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        async def call(request: Any, timeout: float = _CALL_TIMEOUT_SECONDS) -> Any:
            attempts = _Attempts(self._connection)
            while True:
                replica = self._connection.next_replica()
                response = replica.channel().unary_unary(method, **codecs)(
                    request, timeout=timeout, metadata=self._metadata
                )
                try:
                    return await shielded(replica.track(response))
                except grpc.aio.AioRpcError as error:
                    await attempts.failed(error, replica)

        return call

    def unary_stream(self, method: str, **codecs: Any) -> Callable[..., Any]:
        async def call(request: Any) -> AsyncIterator[Any]:
            attempts, begun = _Attempts(self._connection), False
            while True:
                replica = self._connection.next_replica()
                responses = replica.channel().unary_stream(method, **codecs)(request, metadata=self._metadata)
                try:
                    async for response in responses:
                        begun = True
                        yield response
                    return
                except grpc.aio.AioRpcError as error:
                    if begun:
                        raise translate(error, replica) from None
                    await attempts.failed(error, replica)
                finally:
                    if responses.cancel():
                        replica.track(asyncio.sleep(_CANCEL_SECONDS))

        return call

    def stream_stream(self, method: str, **codecs: Any) -> Callable[..., Any]:
        return lambda: self._connection.next_replica().channel().stream_stream(method, **codecs)()


class _Attempts:
    """Tries every replica, and goes on for a moment in case one is restarting."""

    def __init__(self, connection: Connection) -> None:
        self._untried = len(connection.replicas)
        self._give_up = time.monotonic() + RECONNECT_SECONDS

    async def failed(self, error: grpc.aio.AioRpcError, replica: Replica) -> None:
        if error.code() in ERRORS:
            raise translate(error, replica) from None
        replica.avoid()
        self._untried -= 1
        if self._untried <= 0:
            if time.monotonic() > self._give_up:
                raise translate(error, replica) from None
            await asyncio.sleep(RETRY_PAUSE_SECONDS)
