"""With no `authz.address`, a command starts its own authz process on the store, and takes it down at the end."""

import asyncio
import json
import logging
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, cast

from authz.client.connection import Connection, Endpoint
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.system.children import start_module
from authz.vocabulary.errors import CapgateError, ConfigError, Unavailable

log = logging.getLogger(__name__)

_STOP_SECONDS = 10
_POLL_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 30


class EmbeddedAuthz:
    """Starts the process at once, so that the caller can do other work while it loads."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Every restart reads the same pipe, so that whoever holds a copy of the lifeline need not be told.
        self._stdin, lifeline = os.pipe()
        self.lifeline: IO[bytes] = os.fdopen(lifeline, "wb")
        """authz exits when every copy of this pipe is closed."""
        self._restarting: asyncio.Task[None] | None = None
        self._start()

    async def endpoint(self) -> Endpoint:
        """Waits until it serves. Call it once."""
        with cast("IO[bytes]", self.process.stdout) as output:
            line = await asyncio.to_thread(output.readline)
        if not line:
            raise Unavailable("The embedded authz process stopped while it started. Its own message is above.")
        if error := json.loads(line).get("error"):
            raise (ConfigError if error["exit_code"] == ConfigError.exit_code else Unavailable)(error["message"])
        return Endpoint.from_json(line)

    async def supervised_endpoint(self) -> Endpoint:
        """Like `endpoint`, and until `stop` a process that dies is started again at the same address."""
        endpoint = await self.endpoint()
        self._restarting = asyncio.create_task(self._restart_when_dead(endpoint))
        return endpoint

    async def stop(self) -> None:
        if self._restarting:
            self._restarting.cancel()
        if not self.lifeline.closed:
            self.lifeline.close()
            os.close(self._stdin)
        try:
            await asyncio.to_thread(self.process.wait, _STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _start(self, *predecessor: str) -> None:
        self.process = start_module(
            "authz.server.embedded", str(self._config.path), *predecessor, stdin=self._stdin, stdout=subprocess.PIPE
        )

    async def _restart_when_dead(self, endpoint: Endpoint) -> None:
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            if self.process.poll() is None:
                continue
            log.warning("The embedded authz process has stopped. Calls are denied while it starts again.")
            try:
                self._start(endpoint.to_json())
                await self.endpoint()
                pause = _POLL_SECONDS
            except (CapgateError, OSError) as error:
                log.warning("%s", error)
                pause = min(4 * pause, _LONGEST_PAUSE_SECONDS)


@asynccontextmanager
async def connect(config: Config) -> AsyncIterator[Connection]:
    """The config's authz service, or else an embedded one. Applies no policy."""
    if endpoint := configured_endpoint(config):
        async with Connection(endpoint) as connection:
            yield connection
        return
    embedded = EmbeddedAuthz(config)
    try:
        async with Connection(await embedded.supervised_endpoint()) as connection:
            yield connection
    finally:
        await embedded.stop()
