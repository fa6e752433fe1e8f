"""Following the log across outages, and the file that keeps a reader's place in it."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

import msgspec

from authz.client import embedded
from authz.client.wire import plain
from authz.config.file import Config
from authz.system.files import write_whole
from authz.system.textfile import read_text
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, Refused, Unavailable
from capgate.operator.checkpoints import SavedHead

CURSOR_VERSION = 1
_RETRY_SECONDS = 1


class _SavedCursor(msgspec.Struct):
    cursor: list[SavedHead]


def read_cursor(path: Path) -> pb.Cursor:
    """With no such file, the feed begins at the start of the log."""
    if not path.exists():
        return pb.Cursor()
    try:
        saved = json.loads(read_text(path))
        if saved["version"] != CURSOR_VERSION:
            raise ConfigError(f"{path}: this release reads cursors of version {CURSOR_VERSION}. Upgrade Capgate.")
        return pb.Cursor(heads=[head.message() for head in msgspec.convert(saved, _SavedCursor).cursor])
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{path}: is not a cursor. To begin at the start, name a file that does not exist.") from None


def write_cursor(path: Path, cursor: pb.Cursor) -> None:
    write_whole(path, json.dumps({"version": CURSOR_VERSION, "cursor": plain(cursor)["heads"]}).encode() + b"\n")


async def pages(
    config: Config, request: pb.ListAuditRequest, warn: Callable[[str], None]
) -> AsyncGenerator[pb.ListAuditResponse, None]:
    """With `follow`, it waits out an outage of authz, and goes on from the last page. It changes `request`."""
    has_begun = is_away = False
    while True:
        try:
            async with embedded.connect(config) as connection:
                async for page in connection.operator.ListAudit(request):
                    if page.HasField("reached"):
                        request.resume.CopyFrom(page.reached)
                        request.last, has_begun, is_away = 0, True, False
                    elif request.HasField("resume"):
                        raise Refused("This authz is of a release that cannot resume a feed. Upgrade it.")
                    if page.missed:
                        warn(f"{page.missed:,} records were pruned before this feed read them.")
                    yield page
            return
        except Unavailable as error:
            if not (request.follow and has_begun):
                raise
            if not is_away:
                warn(f"{error} Waiting to go on from the same place.")
            is_away = True
        await asyncio.sleep(_RETRY_SECONDS)
