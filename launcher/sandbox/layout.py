"""The sandbox's file system: what is mounted where, and what is left out."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from authz.formats.text import visible
from authz.vocabulary.errors import ConfigError

_MAX_LINKS = 40
MAX_ENTRIES_BESIDE_PRIVATE = 500


class Mount(NamedTuple):
    kind: Literal["read", "write", "link", "frozen", "covered"]
    path: Path
    target: str = ""


class Route(NamedTuple):
    """Where a path leads, and the links on the way."""

    real: Path
    links: dict[Path, str]


def follow(path: Path) -> Route:
    real, links, remaining = Path("/"), {}, list(path.absolute().parts)
    followed = 0
    while remaining:
        part = remaining.pop(0)
        step = real.parent if part == ".." else real / part
        if not os.path.islink(step):  # noqa: PTH114 - Path's version raises in a folder that cannot be entered
            real = step
        elif (followed := followed + 1) > _MAX_LINKS:
            raise ConfigError(f"{path}: its links form a loop. Mend them.")
        else:
            links[step] = str(step.readlink())
            remaining[:0] = Path(links[step]).parts
    return Route(real, links)


def untrusted_link(link: Path) -> ConfigError:
    return ConfigError(
        f"{visible(str(link))} is a link in a writable mount, so an agent could point it anywhere. "
        "Check where it leads, and name that path instead."
    )


class Layout:
    """Everything is mounted at its real path, so a private file cannot appear under a second name.

    A private file is not covered by a mount: the kernel drops that cover when an editor saves the file by renaming.
    Instead each folder above it is *frozen*: rebuilt, read-only, from mounts of its other entries.
    """

    def __init__(self, private: Iterable[Path], uid: int, writable_by_others: Iterable[Path]) -> None:
        self._writable_by_others = [follow(path).real for path in writable_by_others]
        routes = [follow(path) for path in private]
        self._private = {route.real for route in routes}
        self._frozen = {above for route in routes for path in (route.real, *route.links) for above in path.parents}
        self._uid = uid
        self._links: dict[Path, str] = {}
        self.mounts: dict[Path, bool] = {}
        """Each real path, and whether it is writable."""
        self.hidden: set[Path] = set()
        """The paths to hide. Each is covered by a mount, because freezing its folder would stop most work."""

    def add(self, path: Path, writable: bool = False) -> Route:
        """If a path is added twice, read-only wins. Check the returned route, since links in `path` may change."""
        real, links = route = follow(path)
        if any(real.is_relative_to(private) for private in self._private):
            raise ConfigError(f"{path} is one of Capgate's own files, which no sandbox may see. Do not mount it.")
        self._links |= links
        self.mounts[real] = writable and self.mounts.get(real, True)
        return route

    def agent_controls(self, path: Path) -> bool:
        """Could a run in this sandbox, or in another, have changed what `path` holds, or where it leads?"""
        real, links = follow(path)
        return any(
            self._is_writable(step) or any(map(step.is_relative_to, self._writable_by_others))
            for step in (real, *links)
        )

    def steps(self) -> list[Mount]:
        """The mounts to make, with each folder before what is in it."""
        steps: dict[Path, Mount] = {}
        for path, writable in sorted(self.mounts.items()):
            above = _nearest(path, steps)
            if above and above.kind == ("write" if writable else "read"):
                continue
            steps |= _pinned_folders(path, above)
            steps |= {step.path: step for step in self._expand(path, writable)}
        for link, target in self._links.items():
            above = _nearest(link, steps)
            if above and above.kind == "write":
                raise untrusted_link(link)
            if not above or above.kind == "frozen":
                steps[link] = Mount("link", link, target)
        for path in sorted(self.hidden, reverse=True):
            steps = _hiding(path, steps)
        return [step for _, step in sorted(steps.items())]

    def _is_writable(self, path: Path) -> bool:
        return next((self.mounts[above] for above in (path, *path.parents) if above in self.mounts), False)

    def _expand(self, path: Path, writable: bool) -> Iterable[Mount]:
        if path not in self._frozen or not path.is_dir():
            yield Mount("write" if writable else "read", path)
            return
        yield Mount("frozen", path)
        for entry in self._entries(path):
            if entry.is_symlink():
                yield Mount("link", entry, str(entry.readlink()))
            elif entry not in self.mounts and (entry.is_dir() or entry.is_file()):
                yield from self._expand(entry, writable)

    def _entries(self, folder: Path) -> list[Path]:
        status = folder.stat()
        if folder not in self.mounts and status.st_uid != self._uid and not status.st_mode & stat.S_IROTH:
            return []  # Mounting its entries one by one would open a folder that is closed to the sandbox's user.
        entries = [entry for entry in folder.iterdir() if entry not in self._private]
        if len(entries) > MAX_ENTRIES_BESIDE_PRIVATE:
            raise ConfigError(
                f"{folder} holds Capgate's own files among more than {MAX_ENTRIES_BESIDE_PRIVATE} others, "
                "too many to mount one by one. Mount the folders in it that are needed."
            )
        return entries


def _hiding(path: Path, steps: dict[Path, Mount]) -> dict[Path, Mount]:
    steps = {other: step for other, step in steps.items() if not other.is_relative_to(path)}
    above = _nearest(path, steps)
    if above is None or above.kind == "frozen":
        return steps  # No mount above it shows it, so it is enough not to mount it.
    return steps | _pinned_folders(path, above) | {path: Mount("frozen" if path.is_dir() else "covered", path)}


def _pinned_folders(path: Path, above: Mount | None) -> dict[Path, Mount]:
    """Makes mount points of the writable folders that lead to `path`, so that none of them can be renamed."""
    if above is None or above.kind != "write":
        return {}
    return {folder: Mount("write", folder) for folder in path.parents if above.path in folder.parents}


def _nearest(path: Path, steps: dict[Path, Mount]) -> Mount | None:
    return next((steps[above] for above in (path, *path.parents) if above in steps), None)
