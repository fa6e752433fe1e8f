"""What a session offers an agent, and what an adapter makes of it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Host:
    socket: Path
    """The session's MCP endpoint, already listening, in a private folder."""
    env: Mapping[str, str]
    tools: Callable[[], Awaitable[Sequence[str]]]
    """The names that the agent sees."""
    start_turn: Callable[[], Awaitable[None]]
    """Raises Refused when the budget is gone."""
    spend_model_request: Callable[[], Awaitable[None]]
    """Raises Refused when the budget is gone."""
    private: Sequence[Path] = ()
    """What a sandbox must not see, beside the files that the config names."""


@dataclass(frozen=True)
class Invocation:
    """A process to start. An adapter takes the user's, and gives its own."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
    own: Sequence[Path] = ()
    """Folders made for this run."""
    stdin: int = 0
    stdout: int = 1
