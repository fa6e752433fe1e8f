"""What the servers with `paths` have in common: Capgate's own files, and one lock for each tree of roots."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from authz.common.config import Config
from tool_server.files.lock import ReadWriteLock
from tool_server.files.names import folded_path, is_within
from tool_server.files.private import private_paths, trusted_paths


class Disk:
    def __init__(self, config: Config) -> None:
        self.roots: set[str] = set()
        self._config = config
        self._locks: dict[str, ReadWriteLock] = {}

    def locks_over(self, roots: list[str]) -> list[ReadWriteLock]:
        """Always in one order, which rules out a deadlock."""
        trees = sorted({min((outer for outer in self.roots if is_within(root, outer)), key=len) for root in roots})
        for tree in trees:
            if tree not in self._locks:
                name = hashlib.sha256(os.fsencode(tree)).hexdigest()[:16]
                self._locks[tree] = ReadWriteLock(self._config.state_folder() / f"paths-{name}.lock")
        return [self._locks[tree] for tree in trees]

    def is_ours(self, path: str) -> bool:
        spelling = folded_path(path)
        if any(is_within(spelling, own) for own in self._own_spellings):
            return True
        with suppress(OSError):
            if (found := Path(path).stat()).st_nlink > 1:
                return any(own.exists() and os.path.samestat(found, own.stat()) for own in self._own)
        return False

    def holds_ours(self, path: str) -> bool:
        spelling = folded_path(path)
        return any(is_within(own, spelling) for own in self._own_spellings)

    @cached_property
    def _own(self) -> list[Path]:
        return private_paths(self._config) + trusted_paths(self._config)

    @cached_property
    def _own_spellings(self) -> set[str]:
        """Where each one stands, and where it leads if it is a link."""
        places = [place for own in self._own for place in (own.parent.resolve() / own.name, own.resolve())]
        return {folded_path(str(place)) for place in places}
