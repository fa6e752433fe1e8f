"""The config that an import writes to: a new one or, with --add, one that exists."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from authz.config.file import VARIABLE, Config
from authz.formats.ijson import JsonObject
from authz.formats.tools import Pins, server_of, tools_among
from authz.formats.values import map_scalars, object_at
from authz.system.textfile import read_env_file
from authz.vocabulary.errors import ConfigError
from capgate.setup import drafting
from capgate.setup.entries import Server
from capgate.setup.inserting import with_lines
from capgate.setup.writing import require_absent
from capgate.yamltext import inline
from tool_server.lockfile import read_pins
from tool_server.settings import server_settings

_ENV_FILE = ".capgate/secrets.env"
_WHAT_IT_RUNS = ("command", "url", "env", "headers")


class DestinationConfig:
    """What the config holds before the import."""

    def __init__(self, path: Path, add: bool) -> None:
        self.path = path
        self.exists = add
        self.lock_path, self.env_path = path.parent / "capgate.lock", path.parent / _ENV_FILE
        self.data: JsonObject = {}
        self.pins: Pins = {}
        self.variables: dict[str, str] = {}
        if add:
            self._read()
        else:
            if path.is_file():
                raise ConfigError(f"{path} exists, and `init` overwrites nothing. To add servers to it, give --add.")
            require_absent([path, self.lock_path, self.env_path])
        self.servers, self.profiles = object_at(self.data, "servers"), object_at(self.data, "profiles")

    def _read(self) -> None:
        if not self.path.exists():
            raise ConfigError(f"{self.path}: no such file. Name the config with --config, or leave out --add.")
        config = Config(self.path)
        server_settings(config)
        self.data, self.pins = config.data, read_pins(config)
        self.env_path = config.env_file or self.env_path
        if self.env_path.exists():
            self.variables = {name: value or "" for name, value in read_env_file(self.env_path).items()}
        self._bytes = self.path.read_bytes()

    def granted(self) -> set[str]:
        """The servers, and the globs over servers, that some profile has a grant for."""
        return {server_of(tool) for name in self.profiles for tool in object_at(self.profiles, name, "tools")}

    def tool_names(self) -> set[str]:
        """The names of the config's tools, as the agent sees them."""
        prefixes = {name: settings.get("prefix", "") for name, settings in self.servers.items()}
        return {prefix + tool for name, prefix in prefixes.items() for tool in tools_among(self.pins.get(name, {}))}

    def twin_of(self, server: Server, variables: Mapping[str, str]) -> str | None:
        """The server in the config that runs the same thing, whatever it is called there."""

        def expanded(value: Any) -> Any:
            return value and VARIABLE.sub(lambda found: variables.get(found[1], found[0]), value)

        def runs(settings: JsonObject) -> list[Any]:
            return [map_scalars(expanded, settings.get(key) or None) for key in _WHAT_IT_RUNS]

        twins = (name for name, settings in self.servers.items() if runs(settings) == runs(server.settings))
        return next(twins, None) if server.settings else None

    def text(self, servers: Sequence[Server], profiles: Mapping[str, Sequence[Server]], has_secrets: bool) -> bytes:
        """The config with these servers and their grants."""
        env_file = _ENV_FILE if has_secrets and not self.data.get("env_file") else None
        if not self.exists:
            return drafting.config_text(servers, profiles, env_file).encode()
        additions: list[tuple[tuple[str, ...], list[str]]] = [
            (("servers",), drafting.server_lines([each for each in servers if each.name not in self.servers]))
        ]
        for server in servers:
            written = self.servers.get(server.name)
            if written and "prefix" in server.settings and "prefix" not in written:
                additions.append((("servers", server.name), [f"prefix: {inline(server.settings['prefix'])}"]))
        for name, members in profiles.items():
            if name not in self.profiles:
                additions.append((("profiles",), ["", *drafting.profile_lines(name, members)]))
            elif grants := drafting.grant_lines(members):
                additions.append((("profiles", name, "tools"), ["", *grants]))
        if env_file:
            additions.append(((), ["", drafting.env_file_line(env_file)]))
        data = self._bytes
        for keys, lines in additions:
            data = with_lines(data, str(self.path), keys, lines) if lines else data
        return data

    def require_unchanged(self) -> None:
        if self.exists and self.path.read_bytes() != self._bytes:
            raise ConfigError(f"{self.path} was edited meanwhile, so nothing was added. Run this again.")
