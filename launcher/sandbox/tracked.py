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
"""For all indexes together, since an agent can leave any number of them."""
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def warn_of_tracked(hidden: Iterable[Path], mounts: list[Path]) -> None:
    room = _INDEX_BYTES

    @cache
    def index_of(folder: Path) -> bytes:
        nonlocal room
        index = _read_index(folder, room)
        room -= len(index)
        return index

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


def _read_index(folder: Path, max_bytes: int) -> bytes:
    """An agent may have put a pipe or a link in its place."""
    try:
        with open(folder / ".git/index", "rb", opener=lambda name, _: os.open(name, _READ_FLAGS)) as index:
            return index.read(max_bytes) or b""
    except OSError:
        return b""
