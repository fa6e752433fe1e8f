"""The console's connection to authz. A console stays open for days, so it starts embedded authz again if that dies."""

import asyncio
from typing import Self

from authz.client.connection import Connection
from authz.client.embedded import EmbeddedAuthz
from authz.client.settings import configured_endpoint
from authz.config.file import Config


class AuthzLink:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._endpoint = configured_endpoint(config)
        self._embedded: EmbeddedAuthz | None = None
        self._connection: Connection | None = None
        self._starting = asyncio.Lock()

    @property
    def is_embedded(self) -> bool:
        return self._endpoint is None

    async def connection(self) -> Connection:
        async with self._starting:
            if self._connection is None or (self._embedded and self._embedded.process.poll() is not None):
                await self._close()
                self._connection = await self._open()
            return self._connection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    async def _open(self) -> Connection:
        if self._endpoint:
            return Connection(self._endpoint)
        self._embedded = EmbeddedAuthz(self.config)
        return Connection(await self._embedded.endpoint())

    async def _close(self) -> None:
        connection, embedded, self._connection, self._embedded = self._connection, self._embedded, None, None
        if connection:
            await connection.close()
        if embedded:
            await embedded.stop()
