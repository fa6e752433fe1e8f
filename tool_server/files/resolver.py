"""Turning each path argument into the very file that the upstream would open."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from authz.config.file import Config, UnsetVariable
from authz.formats.fields import possible_steps, replace_at
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.system import platform
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason
from tool_server.files.denied import DeniedPaths
from tool_server.files.disk import Disk
from tool_server.files.long_work import checkpoint
from tool_server.files.names import folded, is_within
from tool_server.settings import PathArgument, Paths, Servers

_CONTROL = re.compile("[\x00-\x1f\x7f]")
_WILDCARD = re.compile(r"[*?\[$]|\{.*(,|\.\.).*\}")
# Servers trim names, and read a backslash as a slash. On Windows, a colon opens a stream of another file.
_AMBIGUOUS = re.compile(r"[\s\ufeff]$|[. ](\\|$)|^.{2,}:" if platform.WINDOWS else r"[\s\ufeff]$|\\")
OUT_OF_REACH = "is not a path that this server may use"
WITHHELD = "is a path that `paths.deny` withholds from this server"
IS_A_FOLDER = "is a folder, and the path rules cannot see what it holds. Name each file"


class FileGuard:
    def __init__(self, paths: Paths, roots: list[str], timeout: float, disk: Disk) -> None:
        self.description = pb.Files(root=roots[0], arguments=[a.name for a in paths.args], windows=platform.WINDOWS)
        self._arguments = sorted(paths.args, key=lambda argument: argument.relative_to is not None)
        self._bases = {argument.relative_to for argument in paths.args}
        self.roots = roots
        self._denied = DeniedPaths(paths.deny, roots)
        self._timeout = timeout
        self._disk = disk

    @asynccontextmanager
    async def locked(self, shared: bool) -> AsyncIterator[None]:
        """Hold it from resolution to result, so that no other call changes what a path leads to."""
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(self._timeout):
                    for lock in self._disk.locks_over(self.roots):
                        await held.enter_async_context(lock.held(shared))
            except TimeoutError:
                raise Denial(Reason.UNAVAILABLE, "Other calls kept these files busy for too long.") from None
            yield

    def resolve(self, arguments: JsonObject, writes: bool) -> Denial | None:
        """Replaces each path in place. It goes on after a refusal, so that authz can still judge them all.

        Raises a Denial if there are too many.
        """
        refusals: list[Denial] = []
        changed: list[str] = []
        disk_view = _DiskView()
        self._disk.own.refresh()
        for argument in self._arguments:
            base = arguments.get(argument.relative_to or "") if argument.relative_to else None
            start = base if isinstance(base, str) else self.roots[0]

            def resolve_one(value: Any, argument: PathArgument = argument, start: str = start) -> Any:
                if value is None:
                    return None
                if isinstance(value, list):
                    if len(value) > limits.CHECKED_ITEMS:
                        raise Denial(Reason.TOO_LARGE, f"A list may name {limits.CHECKED_ITEMS:,} paths. Send fewer.")
                    return [resolve_one(item, argument, start) for item in value]
                value, fault = self._resolve(value, start, argument, writes, disk_view)
                if fault:
                    refusals.append(Denial(Reason.ARGUMENT_NOT_ALLOWED, f"Argument {quoted(argument.name)} {fault}."))
                elif argument.name not in self._bases and (writes or argument.wildcards):
                    changed.append(value)
                return value

            for steps in possible_steps(argument.name):
                replace_at(arguments, steps, resolve_one)
        return refusals[0] if refusals else self._denied.refusal_of_contents(changed)

    def resolve_readable(self, argument: str, value: str) -> str:
        """For a path that is only read, and is not in one of `paths.args`. Raises a Denial."""
        self._disk.own.refresh()
        path, fault = self._resolve(value, self.roots[0], PathArgument(name=argument), False, _DiskView())
        if fault:
            raise Denial(Reason.ARGUMENT_NOT_ALLOWED, f"Argument {quoted(argument)} {fault}.")
        return str(path)

    def _resolve(
        self, value: Any, start: str, argument: PathArgument, writes: bool, disk_view: "_DiskView"
    ) -> tuple[Any, str | None]:
        checkpoint()
        if not isinstance(value, str):
            return value, "must be a path"
        if len(value) > limits.PATH_CHARACTERS or _CONTROL.search(value):
            return value, "is too long for a path, or holds a control character"
        if platform.WINDOWS and value.replace("/", "\\").startswith("\\\\") and not self._is_in_roots(value):
            return value, OUT_OF_REACH  # Merely resolving it would log in to another machine.
        try:
            home = Path(value).expanduser() if value == "~" or value.startswith(("~/", f"~{os.sep}")) else value
            path = os.path.realpath(Path(start, home))
            path.encode()
            if self._denied.includes(path) or self._denied.includes(os.path.normpath(Path(start, home))):
                return path, WITHHELD
            return path, self._fault(value, path, argument, writes, disk_view)
        except (OSError, ValueError, RuntimeError):
            return value, OUT_OF_REACH

    def _fault(
        self, written: str, path: str, argument: PathArgument, writes: bool, disk_view: "_DiskView"
    ) -> str | None:
        root = next((root for root in self.roots if is_within(path, root)), None)
        if root is None or self._disk.own.includes(path):
            return OUT_OF_REACH
        if argument.wildcards and (written.startswith(":") or _WILDCARD.search(path, len(root))):
            return "holds a wildcard, which this tool would expand even in a real name. Name each file that has none"
        if _AMBIGUOUS.search(path) or _CONTROL.search(path) or disk_view.is_mistakable(path, root):
            return "is spelt so that the server could take it for another file"
        if argument.name in self._bases or not (writes or argument.wildcards):
            return None
        if self._disk.own.entries_in(path):
            return OUT_OF_REACH
        if not argument.folders and _has_contents(path):
            return IS_A_FOLDER
        return None

    def _is_in_roots(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)


def file_guards(config: Config, servers: Servers) -> dict[str, FileGuard]:
    """For each server with `paths`, but one that an unset variable disables."""
    disk, guards = Disk(config), {}
    for name, server in servers.items():
        if server.paths:
            with suppress(UnsetVariable):
                roots = roots_of(config, server.paths)
                disk.roots.update(roots)
                guards[name] = FileGuard(server.paths, roots, server.timeout, disk)
    return guards


def roots_of(config: Config, paths: Paths) -> list[str]:
    return [os.path.realpath(config.resolve(config.expand(root))) for root in paths.root]


class _DiskView:
    """What one call has looked up. A folder is listed once, however many of the call's paths lie in it."""

    def __init__(self) -> None:
        self._folded_names: dict[Path, set[str]] = {}

    def is_mistakable(self, path: str, root: str) -> bool:
        """Whether a link is left in it (a loop), or a name that does not exist is another spelling of one that does."""
        folder = Path(root)
        for name in Path(path).parts[len(folder.parts) :]:
            checkpoint()
            if (folder / name).is_symlink():
                return True
            if not (folder / name).exists():
                return folder.is_dir() and folded(name) in self._names_in(folder)
            folder /= name
        return False

    def _names_in(self, folder: Path) -> set[str]:
        if folder not in self._folded_names:
            names = self._folded_names[folder] = set()
            with os.scandir(folder) as entries:
                for entry in entries:
                    checkpoint()
                    names.add(folded(entry.name))
        return self._folded_names[folder]


def _has_contents(path: str) -> bool:
    if not Path(path).is_dir():
        return False
    with os.scandir(path) as entries:
        return any(entries)
