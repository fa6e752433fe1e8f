"""`paths.deny`: the paths that no tool of a server may be given."""

import os
from collections.abc import Iterator
from pathlib import PurePath

from authz.formats.globs import DeniedGlobs, Segments, split_path
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason
from tool_server.files.long_work import checkpoint
from tool_server.files.names import is_within


class DeniedPaths:
    def __init__(self, globs: list[str], roots: list[str]) -> None:
        self._roots = roots
        self._globs = DeniedGlobs(globs)

    def includes(self, path: str) -> bool:
        """The path must be absolute, with no `..` in it."""
        if not self._globs:
            return False
        root_lengths = [len(_segments(root)) for root in self._roots if is_within(path, root)]
        return self._globs.glob_against(_segments(path), root_lengths) is not None

    def refusal_of_contents(self, paths: list[str]) -> Denial | None:
        """For the paths of one call that writes. It may move what any of them holds into any other."""
        if not self._globs:
            return None
        try:
            for count, name in enumerate((name for path in paths for name in _names_below(path)), 1):
                if count * len(paths) > limits.CHECKED_ITEMS:
                    return _refusal("holds too many files to compare with `paths.deny`")
                if any(self.includes(str(PurePath(path, name))) for path in paths):
                    return _refusal("holds a path that `paths.deny` withholds, or would once it is moved")
        except (OSError, RecursionError):
            return _refusal("cannot be read, so it may hold a path that `paths.deny` withholds")
        return None


def _names_below(path: str) -> Iterator[str]:
    """Everything in a folder, relative to it. Links are not followed."""
    if not os.path.isdir(path):  # noqa: PTH112 - never raises
        return
    with os.scandir(path) as entries:
        for entry in entries:
            checkpoint()
            yield entry.name
            if entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in _names_below(entry.path))


def _segments(path: str) -> Segments:
    return split_path(PurePath(path).as_posix())


def _refusal(fault: str) -> Denial:
    return Denial(Reason.ARGUMENT_NOT_ALLOWED, f"A folder in this call {fault}. Name each file.")
