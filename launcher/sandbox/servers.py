"""Upstream servers, in the same sandbox as agents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from tool_server.hooks import Command, ProcessHook


class SandboxHook(ProcessHook):
    def __init__(self, config: Config) -> None:
        self.config = config

    @asynccontextmanager
    async def sandbox(self, server: str, command: Command, sandbox: Sandbox) -> AsyncIterator[Command]:
        from launcher.sandbox.job import Job
        from launcher.sandbox.start import sandboxed

        async with sandboxed(self.config, sandbox, Job(command.argv, command.cwd, command.env)) as wrapped:
            yield Command(wrapped.argv, {}, command.cwd)
