"""An upstream's stderr: kept in the state folder, and passed to our own log."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from authz.config.file import Config
from authz.formats.text import visible
from authz.formats.times import format_time
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from tool_server.tasks import Tasks
from tool_server.upstream.secrets import Secrets

log = logging.getLogger(__name__)

_FILE_BYTES = 4 * limits.MIB
"""Beyond this a log becomes NAME.log.1, and the one before it is dropped."""
_LINE_BYTES = 16 * limits.KIB
_LAST_WORDS_SECONDS = 0.5


class ServerLog:
    def __init__(self, config: Config, server: str, secrets: Secrets) -> None:
        self._secrets = secrets
        self._config = config
        self._server = server
        self._path = config.state_path / "logs" / f"{server}.log"
        self._last: deque[str] = deque(maxlen=10)

    @asynccontextmanager
    async def following(self, stderr: asyncio.StreamReader) -> AsyncIterator[None]:
        self._last.clear()
        with suppress(ConfigError, OSError):  # A read-only container has our own log alone.
            (self._config.state_folder() / "logs").mkdir(exist_ok=True)
        copying = Tasks()
        copying.start(self._copy(stderr))
        try:
            yield
        finally:
            await copying.close(_LAST_WORDS_SECONDS)

    def add(self, data: bytes) -> None:
        text = self._secrets.hidden_in(data.decode(errors="replace"))
        lines = [visible(line) for line in text.splitlines() if line.strip()]
        # Node prints the cause first, and the frames of its stack would push it out.
        self._last.extend(line[:300] for line in lines if not line.lstrip().startswith("at "))
        for line in lines:
            log.info("%s: %s", self._server, line)
        now = format_time(time.time())
        with suppress(OSError):
            with self._path.open("a", encoding="utf-8") as file:
                file.writelines(f"{now} {line}\n" for line in lines)
                full = file.tell() > _FILE_BYTES
            if full:
                self._path.replace(f"{self._path}.1")

    def summary(self) -> str:
        if not self._last:
            return "It wrote nothing to stderr. Check that `command` starts an MCP server on stdio."
        return f"The end of {self._path}:" + "".join(f"\n  {line}" for line in self._last)

    async def _copy(self, stderr: asyncio.StreamReader) -> None:
        rest = b""
        while chunk := await stderr.read(_LINE_BYTES):
            whole, _, rest = (rest + chunk).rpartition(b"\n")
            if len(rest) > _LINE_BYTES:
                whole, rest = whole + b"\n" + rest, b""
            self.add(whole)
            await asyncio.sleep(0)  # A server that floods its stderr must not starve the loop.
        self.add(rest)
