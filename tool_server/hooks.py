"""What a tool server needs from whoever runs it: tokens, and a say in the processes that it starts."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from authz.config.sandbox import Sandbox
from authz.vocabulary.errors import ConfigError


class TokenSource(Protocol):
    async def current(self) -> str: ...

    async def refresh(self) -> str:
        """Called when authz has refused the token. A different one earns the call one more check."""
        return await self.current()


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: Path


class ProcessHook:
    """Override what you can do."""

    def sandbox(self, server: str, command: Command, sandbox: Sandbox) -> AbstractAsyncContextManager[Command]:
        """Entered before each start of a server with `sandbox:`, and left after its process has ended."""
        raise ConfigError(f"servers.{server} has `sandbox:`, and none can be started here. Remove it, or use Linux.")

    def started(self, group: int) -> None:
        """An upstream now runs, as the leader of this process group."""

    def ended(self, group: int) -> None:
        """Nothing is left of the group."""


NO_HOOK = ProcessHook()
