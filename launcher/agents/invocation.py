"""What the user asks to run, and the process that an adapter or the sandbox makes of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, did_you_mean

AGENTS = ("pi",)
Stream = IO[Any] | int | None


@dataclass(frozen=True)
class AgentCommand:
    argv: Sequence[str]
    """The program and its arguments or, if `agent` is set, only the arguments."""
    agent: str | None = None
    sandbox: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    chosen: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if isinstance(self.argv, str) or not (self.argv or self.agent):
            raise ConfigError("Give the agent's command as a program and its arguments: `-- COMMAND...`, or a list.")
        if self.agent not in (None, *AGENTS):
            raise ConfigError(f"{quoted(self.agent)} is not a known agent.{did_you_mean(str(self.agent), AGENTS)}")


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    read: Sequence[Path] = ()
    """Files that a sandbox must mount read-only."""
    own: Sequence[Path] = ()
    """Folders made for this run."""
    stdin: int = 0
    stdout: int = 1
