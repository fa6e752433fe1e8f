"""Finds the files and folders that `sandbox.hide` names in a sandbox's mounts."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath

from authz.config.file import Config
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from launcher.sandbox.layout import follow

log = logging.getLogger(__name__)

MAX_HIDDEN = 500

Pattern = tuple[str, ...]
"""The segments of a glob that are still to be matched. An empty pattern has matched."""


def hidden_paths(config: Config, globs: Sequence[str], mounts: Sequence[Path]) -> set[Path]:
    """The real paths to cover. `mounts` are real paths too."""
    patterns: dict[Path, set[Pattern]] = {mount: set() for mount in mounts}
    for glob in (each for each in globs if not each.startswith("!")):
        reaching = {mount: _patterns_at(config, glob, mount) for mount in mounts}
        if mounts and not any(reaching.values()):
            log.warning("sandbox.hide: %s can match nothing in the mounts. It is relative to the config.", quoted(glob))
        for mount, found in reaching.items():
            patterns[mount] |= found
    hidden: set[Path] = set()
    for match in (match for mount, found in patterns.items() for match in _matches(config, globs, mount, found)):
        real = follow(match).real  # To hide a link, hide what it leads to.
        hidden |= {mount for mount in mounts if mount.is_relative_to(real)}
        if os.path.exists(real) and any(map(real.is_relative_to, mounts)):  # noqa: PTH110 - Path's version may raise
            hidden.add(real)
        if len(hidden) > MAX_HIDDEN:
            raise ConfigError(
                f"sandbox.hide matches more than {MAX_HIDDEN} paths, such as {quoted(str(match), 200)}. "
                "Hide their folders instead, or mount less."
            )
    return hidden


def _matches(config: Config, globs: Sequence[str], mount: Path, patterns: set[Pattern]) -> Iterator[Path]:
    """What the patterns match in the mount, but for the files that an exception names in their exact case."""
    exceptions = [_from_root(config, glob[1:], mount, is_exception=True) for glob in globs if glob.startswith("!")]
    for match in _search(mount, patterns):
        remaining = _with_empty_wildcards(set(exceptions))
        for name in match.parts:
            remaining = _after(name, remaining - {()})
        if () not in remaining or not os.path.isfile(match):  # noqa: PTH113 - Path's version may raise
            yield match


def _from_root(config: Config, glob: str, mount: Path, is_exception: bool = False) -> Pattern:
    """The glob as absolute segments. An exception follows no link, since an agent could aim one at a hidden file."""
    segments = PurePosixPath(glob).parts
    fixed = tuple(takewhile(lambda segment: not set(segment) & set("*?["), segments))
    written = str(PurePosixPath(*fixed))
    if is_exception:
        start = Path(os.path.normpath(config.folder.resolve() / os.path.expanduser(written)))  # noqa: PTH111
    else:
        start = follow(config.resolve(written)).real
    if segments[:1] == ("**",) and not mount.is_relative_to(start):
        start = Path("/")  # `**/.env` also applies to mounts outside the config's folder.
    return (*start.parts, *segments[len(fixed) :])


def _patterns_at(config: Config, glob: str, mount: Path) -> set[Pattern]:
    """What remains of the glob, in lower case, once the mount's own path has been matched."""
    patterns = _with_empty_wildcards({tuple(map(str.casefold, _from_root(config, glob, mount)))})
    for name in mount.parts:
        if () not in patterns:
            patterns = _after(name.casefold(), patterns)
    return patterns


def _search(mount: Path, patterns: set[Pattern]) -> Iterator[Path]:
    if () in patterns:
        yield mount
        return
    folders = [(str(mount), patterns)] if patterns and mount.is_dir() else []
    while folders:
        folder, patterns = folders.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            yield Path(folder)  # An agent could close a folder in one run, and open it again in the next.
            continue
        for entry in entries:
            remaining = _after(entry.name.casefold(), patterns)
            if () in remaining:
                yield Path(entry.path)
            elif remaining and entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, remaining))


def _after(name: str, patterns: Iterable[Pattern]) -> set[Pattern]:
    remaining = set()
    for pattern in patterns:
        if pattern[0] == "**":
            remaining.add(pattern)
        elif name == pattern[0] or fnmatchcase(name, pattern[0]):
            remaining.add(pattern[1:])
    return _with_empty_wildcards(remaining)


def _with_empty_wildcards(patterns: set[Pattern]) -> set[Pattern]:
    """`**` may also stand for no segment at all."""
    for pattern in list(patterns):
        while pattern[:1] == ("**",):
            patterns.add(pattern := pattern[1:])
    return patterns
