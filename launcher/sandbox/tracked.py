"""Warning of hidden files that git tracks, since git then fails in the sandbox.

git itself is not run: an agent may have written the repository's config, which can name commands.
"""

import logging
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from authz.formats.text import quoted
from authz.vocabulary import limits

log = logging.getLogger(__name__)

_INDEX_BYTES = 64 * limits.MIB
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def warn_of_tracked(hidden: Iterable[Path], mounts: list[Path]) -> None:
    index_of = cache(_read_index)

    def is_tracked(path: Path) -> bool:
        # In an index, a path stands between its length and a NUL. Version 4 shortens paths, so it gives no warning.
        folders = (folder for folder in path.parents if any(map(folder.is_relative_to, mounts)))
        names = ((folder, os.fsencode(path.relative_to(folder))) for folder in folders)
        return any(bytes([len(name) % 256]) + name + b"\0" in index_of(folder) for folder, name in names)

    if tracked := sorted(filter(is_tracked, hidden)):
        log.warning(
            "sandbox.hide: git tracks %s%s, so `git diff` and `git add` fail in the sandbox, and git's history still "
            'shows the contents. If it holds no secret, add an exception such as "!**/.env.example".',
            quoted(str(tracked[0]), 200),
            f" and {len(tracked) - 1} more" if tracked[1:] else "",
        )


def _read_index(folder: Path) -> bytes:
    """An agent may have put a pipe or a link in its place."""
    try:
        with os.fdopen(os.open(folder / ".git/index", _READ_FLAGS), "rb") as index:
            return index.read(_INDEX_BYTES) or b""
    except OSError:
        return b""
