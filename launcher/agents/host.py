"""What a session offers an agent, and what an adapter makes of it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.sandbox.refusals import RecordRefusal

StartTurn = Callable[[Sequence[Any], str], Awaitable[None]]
"""Takes the values that the user chose, and the text that they typed. Raises Refused when the budget is gone."""


@dataclass(frozen=True)
class Host:
    socket: Path
    """The session's MCP endpoint, already listening, in a private folder."""
    env: Mapping[str, str]
    tools: Callable[[], Awaitable[Sequence[str]]]
    """The names that the agent sees."""
    start_turn: StartTurn
    spend_model_request: Callable[[], Awaitable[None]]
    """Raises Refused when the budget is gone."""
    record_refusal: RecordRefusal
    chosen: Sequence[Any] = ()
    """What the user chose before the run, which makes the whole run one turn."""
    private: Sequence[Path] = ()
    """What a sandbox must not see, beside the files that the config names."""


@dataclass(frozen=True)
class Invocation:
    """A process to start. An adapter turns the one that the user asked for into the one that runs."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    read: Sequence[Path] = ()
    own: Sequence[Path] = ()
    """Folders made for this run."""
    stdin: int = 0
    stdout: int = 1
