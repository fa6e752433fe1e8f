"""A command to run in a sandbox, with what it needs there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from launcher.sandbox.refusals import RecordRefusal, log_refusal


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the clean environment."""
    read: Sequence[Path] = ()
    """Read-only mounts that the command needs, beside those that the settings name."""
    own: Sequence[Path] = ()
    """Sockets and folders that the launcher made for this command. They are given to the sandbox's user."""
    ports: Mapping[int, Path] = field(default_factory=dict)
    """Ports of the sandbox's loopback, each leading to a socket in `own`."""
    private: Sequence[Path] = ()
    """Files that must not exist in the sandbox, besides those that the config names."""
    record_refusal: RecordRefusal = log_refusal
