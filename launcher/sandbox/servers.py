"""Upstream servers, in the same sandbox as agents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from authz.client import Connection
from authz.config.file import Config
from authz.config.sandbox import Sandbox
from launcher.sandbox.refusals import audit_refusals, log_refusal
from tool_server.hooks import Command, ProcessHook


class SandboxHook(ProcessHook):
    """With a connection, the hosts that a server is refused go to the audit log. Without, they are only logged."""

    def __init__(self, config: Config, connection: Connection | None = None) -> None:
        self.config = config
        self._connection = connection

    @asynccontextmanager
    async def sandbox(self, server: str, command: Command, sandbox: Sandbox) -> AsyncIterator[Command]:
        from launcher.sandbox.job import Job
        from launcher.sandbox.start import sandboxed

        record = audit_refusals(self._connection, f"server {server}") if self._connection else log_refusal
        job = Job(command.argv, command.cwd, command.env, record_refusal=record)
        async with sandboxed(self.config, sandbox, job) as wrapped:
            yield Command(wrapped.argv, {}, command.cwd)
