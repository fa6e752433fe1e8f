"""An upstream that is a process of ours."""

import asyncio
import errno
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import IO, cast

import msgspec

from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.system import platform
from authz.vocabulary.errors import ConfigError, Unavailable
from tool_server.hooks import Command, ProcessHook
from tool_server.lines import LineReader, Unreadable
from tool_server.pipes import reading, writing
from tool_server.settings import ServerSettings
from tool_server.upstream.connection import MALFORMED, Envelope, RpcConnection
from tool_server.upstream.errors import AnswerLost, Unreachable
from tool_server.upstream.messages import parse
from tool_server.upstream.programs import command_of
from tool_server.upstream.stderr import ServerLog
from tool_server.upstream.transport import Transport

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_EXIT_SECONDS = 1
"""How long a server gets to exit: once its stdin is closed, and again after SIGTERM."""


class _Pipes(RpcConnection):
    """One message a line. Any other line on stdout goes to the server's log."""

    def __init__(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, log: ServerLog) -> None:
        super().__init__()
        self._stdin = stdin
        self._log = log
        self._background.start(self._read(LineReader(stdout)))

    async def _send(self, message: JsonObject, envelope: Envelope) -> None:
        with suppress(OSError):
            await self._stdin.drain()  # Otherwise cancelled calls would pile up before a server that does not read.
        if self._stdin.is_closing():
            self.ended.set()
            raise Unreachable("had stopped")
        self._stdin.write(msgspec.json.encode(message) + b"\n")
        try:
            await self._stdin.drain()
        except OSError:
            self._end()

    async def _read(self, lines: LineReader) -> None:
        try:
            while (line := await lines.next_line()) is not None:
                if isinstance(line, Unreadable):
                    self._give_up_on(line)
                else:
                    await self._take(line)
                del line  # It may be large, and the next one may be long in coming.
        finally:
            self._end()

    async def _take(self, line: bytearray) -> None:
        with suppress(ValueError):
            if not await self._receive(parse(line)):
                self._log.add(b"(on stdout) " + Unreadable.of(line).head)
            return
        if line.strip():
            self._give_up_on(Unreadable.of(line))

    def _give_up_on(self, line: Unreadable) -> None:
        """A call whose answer is unreadable fails at once, and not at its time limit."""
        is_answer = line.head.lstrip().startswith(b"{") and line.field("jsonrpc") and not line.field("method")
        if not (is_answer and self._settle(line.field("id"), AnswerLost(MALFORMED))):
            self._log.add(b"(on stdout) " + line.head)


class StdioTransport(Transport):
    def __init__(self, config: Config, name: str, settings: ServerSettings, hook: ProcessHook) -> None:
        super().__init__(config, settings)
        self._name = name
        self._hook = hook
        self._log = ServerLog(config, name, self.secrets)
        self._status: int | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[RpcConnection]:
        async with AsyncExitStack() as stack:
            command = command_of(self._config, self._settings)
            if self._settings.sandbox:
                command = await stack.enter_async_context(
                    self._hook.sandbox(self._name, command, self._settings.sandbox)
                )
            process = self._spawn(command)
            stack.callback(self._hook.ended, process.pid)
            stack.callback(_kill, process)
            self._hook.started(process.pid)
            stdin, stdout, stderr = cast("list[IO[bytes]]", [process.stdin, process.stdout, process.stderr])
            await stack.enter_async_context(self._log.following(await stack.enter_async_context(reading(stderr))))
            reader = await stack.enter_async_context(reading(stdout))
            writer = await stack.enter_async_context(writing(stdin))
            stack.push_async_callback(self._stop, process, writer)
            yield await stack.enter_async_context(aclosing(_Pipes(reader, writer, self._log)))

    def diagnosis(self, error: BaseException) -> str:
        status = f"It exited with status {self._status}. " if self._status else ""
        return status + self._log.summary()

    def log(self, message: object) -> None:
        self._log.add(str(message).encode())

    def _spawn(self, command: Command) -> "subprocess.Popen[bytes]":
        """Popen, since the event loop's own way forks a process in which gRPC has threads."""
        self._status = None
        try:
            platform.check_command(command.argv)
            return subprocess.Popen(
                command.argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=command.cwd,
                env=command.env,
                **platform.DETACHED,
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                raise Unavailable(
                    f"The tool server has run short: {error.strerror}. Raise its limits, or set `pool`."
                ) from None
            cause = error.strerror if isinstance(error, OSError) else error
            raise ConfigError(f"Its program cannot be run: {cause}. Check `command` and `env`.") from None

    async def _stop(self, process: "subprocess.Popen[bytes]", stdin: asyncio.StreamWriter) -> None:
        stdin.close()
        if await _exits(process):
            self._status = process.returncode
        else:
            platform.signal_group(process.pid)
            await _exits(process)
        _kill(process)


async def _exits(process: "subprocess.Popen[bytes]") -> bool:
    for _ in range(100):
        if process.poll() is not None:
            return True
        await asyncio.sleep(_EXIT_SECONDS / 100)
    return False


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """The whole group, since a server that has exited may have left children."""
    platform.signal_group(process.pid, force=True)
    process.wait()
