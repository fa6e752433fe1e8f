"""Capgate's own files, which no argument may name and no sandbox may see."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from authz.config.file import Config, UnsetVariable
from authz.config.includes import watched_path
from authz.config.state import other_configs
from authz.system.sqlitefile import lock_folder
from authz.vocabulary.errors import ConfigError

STATE_FOLDER = ".capgate"

# Keys that name a file, and what comes before the file's name. `*` is every key of a map, or every item of a list.
# They are read as written, since a process that does not use a section must still hide what it names.
_NAMING_A_FILE = {
    "authz.ca": "",
    "authz.cert": "",
    "authz.key": "",
    "authz.address": "unix:",
    "authz.address.*": "unix:",
    "authz.listen": "unix:",
    "store": "sqlite:",
    "signer.folder": "",
    "signer.vault.token_file": "",
    "servers.*.database": "",
    "http.key": "",
    "launcher.key": "",
    "console.key": "",
}
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")


def private_paths(config: Config) -> list[Path]:
    """The files of this config, and of any other in its folder."""
    paths = _private_paths_of(config)
    for sibling in other_configs(config):
        with suppress(ConfigError):  # A mistake in that config must not stop this one.
            paths += _private_paths_of(sibling)
    return list(dict.fromkeys(paths))


def _private_paths_of(config: Config) -> list[Path]:
    paths = [config.path, config.lock_path, config.folder / STATE_FOLDER]
    paths += [*map(watched_path, config.include_patterns), *(file.path for file in config.included)]
    paths += [config.env_file] if config.env_file else []
    for key, prefix in _NAMING_A_FILE.items():
        for value in _expanded(config, key):
            if value.startswith(prefix) and value != prefix:
                path = config.resolve(value.removeprefix(prefix).removeprefix("//" if prefix else ""))
                sides = _SQLITE_SIDE_FILES if key in ("store", "servers.*.database") else ()
                paths += [path, *(Path(f"{path.resolve()}{side}") for side in sides)]
                paths += [lock_folder(path)] if sides else []
    # Where `capgate certs` keeps its CA, it also writes the operators' keys.
    folders = {config.folder / "certs", *(path.parent for path in paths)} - {config.folder}
    return paths + sorted(folder for folder in folders if os.path.exists(folder / "ca.key"))  # noqa: PTH110 - never raises


def trusted_paths(config: Config) -> list[Path]:
    """No secrets, but whoever changes one chooses whom Capgate believes, or what code its own process runs."""
    certificates = [
        name
        for key in ("signer.vault.ca", "identity.ca", "http.cert", "launcher.cert", "console.cert")
        for name in _expanded(config, key)
        if name
    ]
    modules = (value.rpartition(":")[0] for value in _expanded(config, "servers.*.python"))
    sources = [config.resolve(name) for name in modules if name.endswith(".py")]
    return [*map(config.resolve, certificates), *sources, *(Path(cache_from_source(str(path))) for path in sources)]


def agent_writable_paths(config: Config) -> list[Path]:
    """What any of the config's sandboxes may change."""
    keys = ([section, "*", "sandbox", "write", "*"] for section in ("profiles", "servers"))
    return [config.resolve(written) for key in keys for written in _values(config.data, key)]


def _expanded(config: Config, key: str) -> Iterator[str]:
    for written in _values(config.data, key.split(".")):
        with suppress(UnsetVariable):
            yield config.expand(written)


def _values(node: Any, keys: list[str]) -> Iterator[str]:
    if not keys:
        if isinstance(node, str):
            yield node
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if keys[0] in ("*", key):
                yield from _values(child, keys[1:])
