"""Consoles as real processes, and a relay that can lose what passes between two of them."""

import asyncio
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress

from tests.support.cli import FORKED_CAPGATE


@asynccontextmanager
async def running(*arguments, command=FORKED_CAPGATE):
    process = await asyncio.create_subprocess_exec(*command, *arguments, stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        assert b"Traceback" not in (errors := (await process.communicate())[1]), errors.decode()


@asynccontextmanager
async def running_console(config):
    """Gives the one-time link."""
    async with running("console", "--config", config) as process:
        link = (await process.stdout.readline()).decode().strip()
        assert link, await process.stderr.read()
        yield link


class Relay:
    """Passes TCP on to the loopback port `target`. With no target, it hangs up."""

    def __init__(self, target):
        self.target, self.loses_replies, self.port = target, False, None
        self._writers = set()

    def switch(self, target):
        """Drops every connection. New ones go to `target`."""
        self.target, self.loses_replies = target, False
        for writer in self._writers:
            writer.transport.abort()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.switch(None)

    async def _connect(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError):
            if self.target:
                replies, onward = await asyncio.open_connection("127.0.0.1", self.target)
                await asyncio.gather(self._copy(reader, onward, False), self._copy(replies, writer, True))
        writer.close()
        self._writers.discard(writer)

    async def _copy(self, reader, writer, is_reply):
        with suppress(OSError):
            while data := await reader.read(65536):
                if not (is_reply and self.loses_replies):
                    writer.write(data)
        writer.close()
