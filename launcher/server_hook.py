"""What the launcher does for the processes of upstream servers: it sandboxes them, and has them stopped."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from authz.client import Connection
from authz.config.file import Config
from authz.config.sandbox import Sandbox
from launcher.sandbox.job import Job
from launcher.sandbox.refusals import audit_refusals, log_refusal
from launcher.warden import Warden
from tool_server.hooks import Command, ProcessHook


class ServerHook(ProcessHook):
    """With a connection, refused hosts go to the audit log. With a warden, the servers stop if we are killed."""

    def __init__(self, config: Config, connection: Connection | None = None, warden: Warden | None = None) -> None:
        self._config = config
        self._connection = connection
        self._warden = warden

    def started(self, group: int) -> None:
        if self._warden:
            self._warden.hold("group", group)

    def ended(self, group: int) -> None:
        if self._warden:
            self._warden.release("group", group)

    @asynccontextmanager
    async def sandbox(self, server: str, command: Command, sandbox: Sandbox) -> AsyncIterator[Command]:
        from launcher.sandbox.start import sandboxed

        record = audit_refusals(self._connection, f"server {server}") if self._connection else log_refusal
        job = Job(command.argv, command.cwd, command.env, record_refusal=record)
        async with sandboxed(self._config, sandbox, job) as wrapped:
            yield Command(wrapped.argv, {}, command.cwd)
