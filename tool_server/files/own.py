"""Telling whether a path is one of Capgate's own files, or a folder that holds one."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from authz.config.file import Config
from tool_server.files.long_work import checkpoint
from tool_server.files.names import folded_path
from tool_server.files.private import STATE_FOLDER, private_paths, trusted_paths


class OwnFiles:
    """Every method takes an absolute path whose links have been resolved."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folder_changed: int | None = None
        self._paths: list[Path] = []
        self._spellings: tuple[str, ...] = ()

    def refresh(self) -> None:
        """Call it before each tool call is checked, since another config may have appeared beside this one."""
        changed = found.st_mtime_ns if (found := _stat(self._config.folder)) else 0
        if changed != self._folder_changed:
            self._paths = private_paths(self._config) + trusted_paths(self._config)
            # A file that is a link counts both where it stands and where it leads.
            places = [place for own in self._paths for place in (own.parent.resolve() / own.name, own.resolve())]
            self._spellings = tuple({_spelling(str(place)) for place in places})
            self._folder_changed = changed

    def includes(self, path: str) -> bool:
        is_named = _spelling(path).startswith(self._spellings)
        return is_named or _is_in_a_state_folder(path) or self._has_another_name(path)

    def entries_in(self, folder: str) -> set[str]:
        """The folded names in this folder that are Capgate's own files or hold them; "" if it is one itself."""
        start = _spelling(folder)
        below = (own.removeprefix(start) for own in self._spellings if own.startswith(start))
        return {rest.partition(os.sep)[0] for rest in below}

    def any_matches(self, folder: str, pattern: str) -> bool:
        """Whether a glob that starts in this folder could match one of the files. Here a * also crosses slashes."""
        start, pattern = _spelling(folder), folded_path(pattern.replace("**/", "*"))
        names = (_spelling(str(path.resolve())) for path in self._every_file() if _stat(path))
        return any(fnmatchcase(name[len(start) : -1], pattern) for name in names if name.startswith(start))

    def _has_another_name(self, path: str) -> bool:
        """Finds a hard link, and a folder that is mounted in two places."""
        if (found := _stat(path)) is None:
            return False
        is_linked = found.st_nlink > 1 and stat.S_ISREG(found.st_mode)
        others = map(_stat, self._every_file() if is_linked else self._paths)
        return any(other and os.path.samestat(found, other) for other in others)

    def _every_file(self) -> Iterator[Path]:
        for path in self._paths:
            yield path
            for file in (Path(folder, name) for folder, _, names in os.walk(path) for name in names):
                checkpoint()
                yield file


def _is_in_a_state_folder(path: str) -> bool:
    """The state of a config in any other folder holds keys too. Capgate marks each with a .gitignore."""
    above, found, _ = (path + os.sep).lower().rpartition(os.sep + STATE_FOLDER + os.sep)
    return bool(found and _stat(Path(path[: len(above)] + found, ".gitignore")))


@lru_cache(maxsize=1024)
def _spelling(path: str) -> str:
    return folded_path(path).rstrip(os.sep) + os.sep


def _stat(path: str | Path) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return os.stat(path)  # noqa: PTH116 - takes text too
    return None
