"""capgate.yaml. Each package owns the models of its sections, and reads only those."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from authz.config.yamlfile import YamlFile
from authz.system.textfile import read_env_file
from authz.vocabulary.errors import ConfigError, Problem, did_you_mean

T = TypeVar("T")

VERSION = 1
DEFAULT_CONFIG = Path("capgate.yaml")
POLICY_SECTIONS = ("principals", "profiles", "forbid", "issuers")
SECTIONS = (
    *("version", "env_file", "authz", "store", "audit", "telemetry", "webhook"),
    *("servers", "http", "signer", "model"),
    *("identity", "launcher", "console"),
    *POLICY_SECTIONS,
)
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


class UnsetVariable(ConfigError):
    """`${NAME}` has no value."""


def named_config(path: str | os.PathLike[str] | None) -> Path | None:
    """The file that was asked for, by an argument or else by the environment. It need not exist."""
    named = path or os.environ.get("CAPGATE_CONFIG")
    return Path(named) if named else None


class Config(YamlFile):
    """Raises ConfigError unless the file is a config of a version that this release reads."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        found = named_config(path) or DEFAULT_CONFIG
        if not found.exists():
            raise ConfigError(f"{found}: no such file. Write one with `capgate init`, or name it with --config.")
        super().__init__(found)
        self.folder = self.path.parent
        self.lock_path = self.folder / "capgate.lock"
        self.state_path = self.folder / ".capgate"
        if problems := self._top_level_problems():
            raise self.error(problems)

    def section(self, name: str, kind: type[T], default: object = None) -> T:
        """A missing or empty section is read as `default`, or else as an empty map."""
        value = self.data.get(name)
        if value is None:
            value = {} if default is None else default
        return self.validate(kind, value, (name,))

    def resolve(self, path: str) -> Path:
        """A path in the file is relative to the file."""
        return self.folder / os.path.expanduser(path)  # noqa: PTH111 - Path's version raises on an unknown user

    def expand(self, text: str) -> str:
        """Replaces each `${NAME}` from the environment, or else from `env_file`."""

        def value_of(match: re.Match[str]) -> str:
            value = os.environ.get(match[1], self._env_file_values.get(match[1]))
            if value is None:
                raise UnsetVariable(f"{self.name}: {match[0]} is not set. Set it in the environment or in env_file.")
            return value

        return VARIABLE.sub(value_of, text)

    def state_folder(self) -> Path:
        """`.capgate/`, made on first use: private, and ignored by git.

        All the configs of a folder share it. For a file that they must not share, see `authz.config.state`.
        """
        try:
            self.state_path.mkdir(mode=0o700, exist_ok=True)
            if not (ignore := self.state_path / ".gitignore").exists():
                ignore.write_text("*\n")
        except OSError as error:
            raise ConfigError(
                f"{self.state_path}: cannot be made: {error.strerror}. Keep the config in a writable folder."
            ) from None
        return self.state_path

    @cached_property
    def env_file(self) -> Path | None:
        return self.resolve(name) if (name := self.section("env_file", str, "")) else None

    @cached_property
    def _env_file_values(self) -> dict[str, str | None]:
        return read_env_file(self.env_file) if self.env_file and self.env_file.exists() else {}

    def _top_level_problems(self) -> list[Problem]:
        if not isinstance(self.data, dict):
            return [Problem((), f"A config is a map that begins with `version: {VERSION}`. See `capgate init`.")]
        problems = [
            Problem((key,), f"Unknown section.{did_you_mean(key, SECTIONS) or ' Check its indentation.'}")
            for key in self.data
            if key not in SECTIONS
        ]
        version = self.data.get("version")
        if type(version) is int and version > VERSION:
            return [Problem(("version",), f"This release reads version {VERSION}. Upgrade Capgate.")]
        if type(version) is not int or version != VERSION:
            problems.append(Problem(("version",), f"Write `version: {VERSION}` at the top."))
        return problems
