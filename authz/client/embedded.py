"""With no `authz.address`, a command starts its own authz process on the store, and takes it down at the end."""

import asyncio
import json
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, cast

from authz.client.connection import Connection, Endpoint
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.system.children import start_module
from authz.vocabulary.errors import ConfigError, Unavailable

_STOP_SECONDS = 10


class EmbeddedAuthz:
    """Starts the process at once, so that the caller can do other work while it loads."""

    def __init__(self, config: Config) -> None:
        self.process = start_module(
            "authz.server.embedded", str(config.path), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.lifeline = cast("IO[bytes]", self.process.stdin)
        """authz exits when every copy of this pipe is closed."""

    async def endpoint(self) -> Endpoint:
        """Waits until it serves. Call it once."""
        with cast("IO[bytes]", self.process.stdout) as output:
            line = await asyncio.to_thread(output.readline)
        if not line:
            raise Unavailable("The embedded authz process stopped while it started. Its own message is above.")
        if error := json.loads(line).get("error"):
            raise (ConfigError if error["exit_code"] == ConfigError.exit_code else Unavailable)(error["message"])
        return Endpoint.from_json(line)

    async def stop(self) -> None:
        self.lifeline.close()
        try:
            await asyncio.to_thread(self.process.wait, _STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@asynccontextmanager
async def connect(config: Config) -> AsyncIterator[Connection]:
    """The config's authz service, or else an embedded one. Applies no policy."""
    if endpoint := configured_endpoint(config):
        async with Connection(endpoint) as connection:
            yield connection
        return
    embedded = EmbeddedAuthz(config)
    try:
        async with Connection(await embedded.endpoint()) as connection:
            yield connection
    finally:
        await embedded.stop()
