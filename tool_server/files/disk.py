"""What the servers with `paths` have in common: Capgate's own files, and one lock for each tree of roots."""

import hashlib
import os

from authz.config.file import Config
from tool_server.files.lock import ReadWriteLock
from tool_server.files.names import is_within
from tool_server.files.own import OwnFiles


class Disk:
    def __init__(self, config: Config) -> None:
        self.roots: set[str] = set()
        self.own = OwnFiles(config)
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
