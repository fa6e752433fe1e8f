"""Where the files are in a call: a tool's arguments, a prompt's arguments, or the URI of a resource."""

import os
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.tools import GET_PROMPT, READ_RESOURCE
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason
from tool_server import uris
from tool_server.call import TargetServer
from tool_server.files.resolver import FileGuard
from tool_server.source import LiveDefinition


@dataclass
class PathLock:
    """The lock on a server's files, for one attempt at a call. A read shares it, from before its check to its end."""

    held: AsyncExitStack
    puts_off_writes: bool
    """A write takes it alone, but only once it is allowed, since a waiting writer holds up readers."""
    is_put_off: bool = False

    async def take(self, target: TargetServer, files: FileGuard, definition: LiveDefinition) -> None:
        # A `python` server's facts and preview may be read from the files, so those must not change after it is asked.
        self.is_put_off = self.puts_off_writes and not definition.read_only and not target.settings.python
        if not self.is_put_off:
            await self.held.enter_async_context(files.locked(shared=definition.read_only))


class Resolution(NamedTuple):
    arguments: JsonObject
    """Each path in them names the very file that the server would open."""
    files: pb.Files
    """Tells authz which arguments are resolved files."""
    refusal: Denial | None


def resolve_files(guard: FileGuard, definition: LiveDefinition, arguments_json: bytes) -> Resolution:
    arguments = ijson.parse_object(arguments_json, limits.ARGUMENTS_BYTES)
    return Resolution(arguments, *_resolve_in_place(guard, definition, arguments))


def _resolve_in_place(
    guard: FileGuard, definition: LiveDefinition, arguments: JsonObject
) -> tuple[pb.Files, Denial | None]:
    if not definition.reserved:
        return guard.description, guard.resolve(arguments, writes=not definition.read_only)
    root, windows = guard.description.root, guard.description.windows
    if definition.reserved == GET_PROMPT and isinstance(given := arguments.get("arguments"), dict):
        names = [f"arguments.{name}" for name in guard.description.arguments]
        return pb.Files(root=root, arguments=names, windows=windows), guard.resolve(given, writes=False)
    if definition.reserved == READ_RESOURCE and uris.is_file(arguments["uri"]):
        try:
            arguments["uri"] = _resolved_uri(guard, arguments["uri"])
        except Denial as refusal:
            return pb.Files(), refusal
        return pb.Files(root=root, arguments=["uri"], windows=windows), None
    return pb.Files(), None


def screen_refusal(target: TargetServer, definition: LiveDefinition, arguments: JsonObject) -> Denial | None:
    """A denial if an argument names one of Capgate's own files."""
    if target.screen is None:
        return None
    if definition.reserved == READ_RESOURCE and (path := uris.as_path(arguments["uri"])):
        arguments = {"uri": {"uri": arguments["uri"], "path": path}}
    return target.screen.refusal(definition, arguments)


def _resolved_uri(guard: FileGuard, uri: str) -> str:
    path = guard.resolve_readable("uri", uris.file_path(uri))
    resolved = Path(path).as_uri()
    # Some servers decode a URI twice, and some not at all. Neither may find another file there.
    undecoded = uris.as_path(resolved)
    if any(character in path for character in "%?#") or ("%" in undecoded and os.path.lexists(undecoded)):
        cause = 'Argument "uri" is spelt so that the server could take it for another file.'
        raise Denial(Reason.ARGUMENT_NOT_ALLOWED, cause)
    return resolved
