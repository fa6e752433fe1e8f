"""The HTTP proxy through which a sandbox reaches the hosts in `sandbox.network`.

It runs in the launcher. The sandbox has no route and no resolver, so a program that ignores the proxy reaches nothing.
"""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import h11

from authz.config.destinations import LOOPBACK_HOSTS, Destination, parse_destinations
from authz.config.sandbox import Sandbox
from authz.formats.text import quoted
from authz.system import platform
from authz.vocabulary import limits
from launcher.sandbox.refusals import RecordRefusal
from tool_server.tasks import Tasks

PORT = 18081
CONNECTIONS = 256
_URL = f"http://127.0.0.1:{PORT}"
_VARIABLES = {"http_proxy": _URL, "https_proxy": _URL, "no_proxy": ",".join(LOOPBACK_HOSTS)}
ENVIRONMENT = _VARIABLES | {name.upper(): value for name, value in _VARIABLES.items()} | {"NODE_USE_ENV_PROXY": "1"}

_HEAD_SECONDS = 60
_CONNECT_SECONDS = 10
_LINGER_SECONDS = 2
_CHUNK_BYTES = 64 * limits.KIB
_END_OF_HEAD = b"\r\n\r\n"
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Handler = Callable[[Reader, Writer], Awaitable[None]]


class _Failed(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@asynccontextmanager
async def proxy(settings: Sandbox, record: RecordRefusal, folder: Path) -> AsyncIterator[dict[int, Path]]:
    """Gives the ports to open on the sandbox's loopback, each with the socket in `folder` that it leads to."""
    server, connections, places = _Proxy(settings, record), Tasks(), asyncio.Semaphore(CONNECTIONS)

    async def attend(handle: Handler, reader: Reader, writer: Writer) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, _Failed):
            if not places.locked():
                async with places:
                    await handle(reader, writer)

    def accept(handle: Handler, reader: Reader, writer: Writer) -> None:
        connections.start(attend(handle, reader, writer))

    # Clients bypass a proxy for loopback, so a listed port of the host's loopback is forwarded as it is.
    handlers: dict[int, Handler] = {
        each.port: partial(server.forward, each) for each in settings.destinations if each.host in LOOPBACK_HOSTS
    }
    handlers[PORT] = server.answer
    async with AsyncExitStack() as stack:
        stack.push_async_callback(connections.close)
        sockets = {port: folder / str(port) for port in handlers}
        for port, handle in handlers.items():
            stack.callback((await platform.start_unix_server(partial(accept, handle), sockets[port])).close)
        yield sockets


class _Proxy:
    def __init__(self, settings: Sandbox, record: RecordRefusal) -> None:
        self._listed = settings.destinations
        self._private_ranges = [ipaddress.ip_network(each) for each in settings.private_ranges]
        self._record = record

    async def forward(self, wanted: Destination, reader: Reader, writer: Writer) -> None:
        from_host, to_host = await self._connect(wanted)
        with closing(to_host):
            await _exchange(_copy(reader, to_host), _copy(from_host, writer))

    async def answer(self, reader: Reader, writer: Writer) -> None:
        """Serves one request: a CONNECT tunnel, or plain HTTP."""
        try:
            request = _parse(await asyncio.wait_for(reader.readuntil(_END_OF_HEAD), _HEAD_SECONDS))
            wanted = await self._destination_of(request)
            from_host, to_host = await self._connect(wanted)
        except _Failed as failure:
            await _send_failure(failure, reader, writer)
            return
        with closing(to_host):
            if request.method == b"CONNECT":
                writer.write(b"HTTP/1.1 200 OK" + _END_OF_HEAD)
                await _exchange(_copy(reader, to_host), _copy(from_host, writer))
            else:
                to_host.write(_head_for_host(request))
                await _exchange(_copy(reader, to_host), _copy_response(from_host, writer))

    async def _destination_of(self, request: h11.Request) -> Destination:
        target = request.target.decode()
        with suppress(ValueError):
            if request.method == b"CONNECT":
                found = parse_destinations(target, default_ports=())
            else:
                url = urlsplit(target)
                found = parse_destinations(url.netloc, default_ports=(80,)) if url.scheme == "http" else []
            if found and "*" not in found[0].host:
                return found[0]
        # The path and a login may hold secrets, so the record leaves them out.
        named = target.split("://", 1)[-1].partition("/")[0].partition("?")[0].rpartition("@")[2]
        raise await self._refusal(f"The request for {quoted(named)} is neither CONNECT HOST:PORT nor a plain http URL.")

    async def _connect(self, wanted: Destination) -> tuple[Reader, Writer]:
        """Connects to an address that was checked, so a second answer from DNS cannot change where it goes."""
        # The list is checked before DNS is asked, because a lookup already sends the name to its owner.
        if not any(each.covers(wanted) for each in self._listed):
            raise await self._refusal(f"{wanted} is not in sandbox.network.")
        try:
            found = await asyncio.get_running_loop().getaddrinfo(*wanted, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise _Failed(HTTPStatus.BAD_GATEWAY, f"The name {wanted.host} cannot be resolved.") from None
        addresses = [str(address[0]) for *_, address in found]
        if not (allowed := [address for address in addresses if self._may_resolve(wanted, address)]):
            raise await self._refusal(
                f"{wanted} resolves to {addresses[0]}, which is neither public nor in sandbox.private_ranges."
            )
        for address in allowed:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, wanted.port), _CONNECT_SECONDS)
        raise _Failed(HTTPStatus.BAD_GATEWAY, f"{wanted} does not answer.")

    def _may_resolve(self, wanted: Destination, text: str) -> bool:
        address = _unwrapped(ipaddress.ip_address(text))
        if wanted.is_address or (wanted.host == "localhost" and address.is_loopback):
            return True
        is_public = address.is_global and not address.is_reserved and not getattr(address, "is_site_local", False)
        return is_public or any(address in each for each in self._private_ranges)

    async def _refusal(self, detail: str) -> _Failed:
        await self._record(detail)
        return _Failed(HTTPStatus.FORBIDDEN, detail)


def _unwrapped(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Some IPv6 addresses lead to the IPv4 address that they contain."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _parse(head: bytes) -> h11.Request:
    parser = h11.Connection(h11.SERVER)
    # Many clients send CONNECT with no Host header, which the parser accepts only from HTTP/1.0.
    parser.receive_data(head.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", 1) if head.startswith(b"CONNECT ") else head)
    with suppress(h11.RemoteProtocolError):
        if isinstance(request := parser.next_event(), h11.Request):
            return request
    raise _Failed(HTTPStatus.BAD_REQUEST, "This is not an HTTP request.")


def _head_for_host(request: h11.Request) -> bytes:
    """The URL decides the Host header, as it decided where to connect."""
    url = urlsplit(request.target)
    path = (url.path or b"/") + (b"?" + url.query if url.query else b"")
    headers = [b"%s: %s" % (name, value) for name, value in request.headers.raw_items() if name.lower() != b"host"]
    return _closing_head(
        [b"%s %s HTTP/%s" % (request.method, path, request.http_version), b"Host: " + url.netloc, *headers]
    )


def _closing_head(lines: list[bytes]) -> bytes:
    """A connection leads to one host, so the client must not use it again for another."""
    kept = [line for line in lines if line.partition(b":")[0].lower() not in _HOP_HEADERS]
    return b"\r\n".join([*kept, b"Connection: close"]) + _END_OF_HEAD


async def _copy_response(source: Reader, target: Writer) -> None:
    while (head := await source.readuntil(_END_OF_HEAD)).startswith(b"HTTP/1.1 1"):
        target.write(head)  # An interim response, such as 100 Continue.
        await target.drain()
    target.write(_closing_head(head.removesuffix(_END_OF_HEAD).split(b"\r\n")))
    await _copy(source, target)


async def _copy(source: Reader, target: Writer) -> None:
    while data := await source.read(_CHUNK_BYTES):
        target.write(data)
        await target.drain()
    target.write_eof()


async def _exchange(sending: Awaitable[None], receiving: Awaitable[None]) -> None:
    """Lasts until the host has finished its answer. The client may stop sending long before that."""
    upload = asyncio.ensure_future(sending)
    try:
        await receiving
    finally:
        upload.cancel()
        await asyncio.gather(upload, return_exceptions=True)


async def _send_failure(failure: _Failed, reader: Reader, writer: Writer) -> None:
    body = f"Capgate: {failure}\n".encode()
    status = f"HTTP/1.1 {failure.status.value} {failure.status.phrase}".encode()
    headers = [b"Content-Type: text/plain; charset=utf-8", b"Content-Length: %d" % len(body)]
    writer.write(_closing_head([status, *headers]) + body)
    writer.write_eof()
    # Closing on a client that is still sending would reset the connection, and lose the answer.
    async with asyncio.timeout(_LINGER_SECONDS):
        while await reader.read(_CHUNK_BYTES):
            pass
