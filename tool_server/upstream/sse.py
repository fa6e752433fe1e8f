"""The older HTTP+SSE transport: all answers come on one stream of events, which first names where to POST."""

import asyncio
from contextlib import suppress

import httpx2
import msgspec

from authz.formats.ijson import JsonObject
from tool_server.upstream.connection import Envelope, RpcConnection
from tool_server.upstream.endpoint import EVENT_STREAM, HttpEndpoint, events_of, is_event_stream, same_origin
from tool_server.upstream.errors import AnswerLost, NotRun, RequestFailed
from tool_server.upstream.messages import parse


class SseConnection(RpcConnection):
    def __init__(self, endpoint: HttpEndpoint) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._address: asyncio.Future[httpx2.URL | RequestFailed] = asyncio.get_running_loop().create_future()
        self._background.start(self._listen())

    async def _send(self, message: JsonObject, envelope: Envelope) -> None:
        address = await asyncio.shield(self._address)
        if isinstance(address, RequestFailed):
            raise address
        headers = {"content-type": "application/json"}
        if self.revision:
            headers["mcp-protocol-version"] = self.revision
        id = message.get("id") if "method" in message else None
        body = msgspec.json.encode(message)
        async with self._endpoint.exchange("POST", headers, body, envelope.decision, address) as reply:
            if reply.is_success:
                with suppress(httpx2.RequestError):  # It only says "Accepted". Reading it frees the connection.
                    async for _ in reply.aiter_raw():
                        pass
                return
            self._settle(id, await self._endpoint.failure(reply, id))
            if reply.status_code == 404:
                self._end()  # The server has forgotten this stream, so the next call opens another.

    async def _listen(self) -> None:
        failure: RequestFailed = AnswerLost("sent no stream of events that names its endpoint")
        try:
            async with self._endpoint.exchange("GET", {"accept": EVENT_STREAM}) as response:
                if is_event_stream(response):
                    await self._read_events(response)
                elif not response.is_success and isinstance(said := await self._endpoint.failure(response), Exception):
                    raise said
        except RequestFailed as error:
            failure = error
        finally:
            if not self._address.done():
                self._address.set_result(failure)
            else:
                self._end()

    async def _read_events(self, response: httpx2.Response) -> None:
        async for event in events_of(response):
            if event.event == "message":
                with suppress(ValueError):  # Such as a keep-alive.
                    await self._receive(parse(event.data))
            elif event.event == "endpoint" and not self._address.done():
                address = response.url.join(event.data.strip())
                if not same_origin(self._endpoint.url, address):
                    raise NotRun("named an endpoint on another origin, which must not get its credentials")
                self._address.set_result(address)
