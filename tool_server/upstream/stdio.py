"""An upstream that is a process of ours."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import IO, cast

import mcp_types as types
from mcp.client.session import ClientSession, MessageHandlerFnT

from authz.config.file import Config
from authz.formats.text import quoted
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from tool_server.hooks import Command, ProcessHook
from tool_server.lines import MESSAGE_BYTES, MessageReader, MessageWriter, Unreadable
from tool_server.pipes import reading, writing
from tool_server.settings import ServerSettings
from tool_server.upstream.stderr import ServerLog
from tool_server.upstream.transport import CLIENT, Opened, Transport

_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
)
_EXIT_SECONDS = 1
"""How long a server gets to exit: once its stdin is closed, and again after SIGTERM."""


class StdioTransport(Transport):
    def __init__(self, config: Config, name: str, settings: ServerSettings, hook: ProcessHook) -> None:
        super().__init__(config, settings)
        self._name = name
        self._hook = hook
        self._log = ServerLog(config, name, self.secrets)
        self._status: int | None = None

    @asynccontextmanager
    async def open(self, hear: MessageHandlerFnT) -> AsyncIterator[Opened]:
        async with AsyncExitStack() as stack:
            command = self._command()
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
            incoming = MessageReader(await stack.enter_async_context(reading(stdout)), self._mend)
            writer = await stack.enter_async_context(writing(stdin))
            stack.push_async_callback(self._stop, process, writer)
            async with ClientSession(
                incoming, MessageWriter(writer), message_handler=hear, client_info=CLIENT
            ) as session:
                yield Opened(session, incoming.ended)

    def diagnosis(self, error: BaseException) -> str:
        status = f"It exited with status {self._status}. " if self._status else ""
        return status + self._log.summary()

    def log(self, message: object) -> None:
        self._log.add(str(message).encode())

    def _command(self) -> Command:
        config, written = self._config, self._settings.command or []
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env |= {name: config.expand(value) for name, value in self._settings.env.items()}
        program, *arguments = map(config.expand, written)
        folder = config.resolve(config.expand(self._settings.cwd or "."))
        if not folder.is_dir():
            raise ConfigError(f"Its `cwd`, {quoted(self._settings.cwd)}, is not a folder. Make it, or mend the path.")
        is_path = "/" in program or os.sep in program
        found = shutil.which(folder / os.path.expanduser(program) if is_path else program, path=env.get("PATH"))  # noqa: PTH111
        if found is None:
            raise ConfigError(
                f"{quoted(written[0])} is not a program that can be run here. Install it, or give its full path; "
                "each argument is an item of its own in `command`."
            )
        return Command([os.path.abspath(found), *arguments], env, folder)  # noqa: PTH100 - keeps a venv's link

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

    def _mend(self, unreadable: Unreadable) -> types.JSONRPCError | None:
        """A call whose answer is unreadable fails at once, and not at its time limit."""
        id = unreadable.field("id")
        if id is None or unreadable.field("method"):
            self._log.add(b"(on stdout) " + unreadable.head)
            return None
        fault = f"is larger than {MESSAGE_BYTES:,} bytes" if unreadable.too_large else "is not valid JSON-RPC"
        error = types.ErrorData(code=types.PARSE_ERROR, message=f"The answer {fault}.")
        return types.JSONRPCError(jsonrpc="2.0", id=id, error=error)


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
