"""Upstream servers, in the same sandbox as agents."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from authz.common.config import Config
from authz.common.sandbox import Sandbox
from tool_server.hooks import Command, ProcessHook


@asynccontextmanager
async def sandboxed_server(config: Config, command: Command, sandbox: Sandbox) -> AsyncIterator[Command]:
    from launcher.sandbox.start import Job, sandboxed

    async with sandboxed(config, sandbox, Job(command.argv, command.cwd, command.env)) as wrapped:
        yield Command(wrapped.argv, {}, command.cwd)


class SandboxHook(ProcessHook):
    def __init__(self, config: Config) -> None:
        self.config = config

    def sandbox(self, server: str, command: Command, sandbox: Sandbox) -> AbstractAsyncContextManager[Command]:
        return sandboxed_server(self.config, command, sandbox)
