"""capgate.yaml. Each package owns the models of its sections, and reads only those."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from authz.config.includes import POLICY_SECTIONS as POLICY_SECTIONS
from authz.config.includes import Origins, included_files, merge_into
from authz.config.model import ONE_OR_MANY, Text
from authz.config.yamlfile import YamlFile
from authz.system.textfile import read_env_file
from authz.vocabulary.errors import ConfigError, Location, Problem, did_you_mean

T = TypeVar("T")

VERSION = 1
DEFAULT_CONFIG = Path("capgate.yaml")
SECTIONS = (
    *("version", "include", "env_file", "authz", "store", "audit", "telemetry", "webhook", "notify"),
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
        self.included: list[YamlFile] = []
        self._origins: Origins = {}
        if problems := self._top_level_problems():
            raise self.error(problems)
        self.included = included_files(self, self.include_patterns)
        self._origins = merge_into(self, self.included, VERSION)

    @property
    def include_patterns(self) -> list[Path]:
        if self.data.get("include") is None:
            return []
        kind: Any = Annotated[list[Text], ONE_OR_MANY]
        return [self.resolve(pattern) for pattern in self.section("include", kind)]

    def file_of(self, location: Location) -> tuple[YamlFile, Location]:
        """The file that holds a place of the merged policy, and that place within it."""
        is_forbid = location[:1] == ("forbid",) and "".join(map(str, location[1:2])).isdecimal()
        entry = ("forbid", int(location[1])) if is_forbid else location[:2]
        file, at = self._origins.get(entry, (self, entry))
        return file, at + location[2:]

    def locate(self, location: Location) -> tuple[Location, int]:
        return YamlFile.locate(*self.file_of(location))

    def describe(self, problem: Problem) -> str:
        file, at = self.file_of(problem.location)
        return YamlFile.describe(file, Problem(at, problem.message))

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
