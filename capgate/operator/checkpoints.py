"""The heads of the log's chains, in a file outside the store."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from authz.audit.chain import CHECKPOINT_VERSION
from authz.client.wire import plain
from authz.formats.ijson import JsonObject
from authz.formats.times import format_time
from authz.system.textfile import read_text
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError

_FILE_BYTES = 32 * limits.MIB
_LINE_WITH_OBJECT = re.compile(r"^[^{\n]*(?=\{)", re.MULTILINE)
"""A log collector may have put its own prefix before the JSON."""
_ADVICE = "Give a file from `capgate audit checkpoint`, or the service's log."


class SavedHead(msgspec.Struct, frozen=True, order=True):
    chain: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    seq: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    hash: Annotated[str, msgspec.Meta(pattern=r"\A(?:[0-9a-f]{64})?\Z")]
    seal: Annotated[str, msgspec.Meta(pattern=r"\A(?:[0-9a-f]{64})?\Z")] = ""

    def message(self) -> pb.ChainHead:
        return pb.ChainHead(chain=self.chain, seq=self.seq, hash=self.hash, seal=self.seal)


def checkpoint_of(heads: Iterable[pb.ChainHead]) -> JsonObject:
    """A checkpoint, in the same form as the service writes to its log."""
    return {
        "event": "checkpoint",
        "version": CHECKPOINT_VERSION,
        "time": format_time(time.time()),
        "heads": [*map(plain, heads)],
    }


def read_heads(path: Path) -> list[pb.ChainHead]:
    """The heads of every checkpoint in the file: the last alone would vouch for a chain rewritten before it."""
    found = list(_checkpoints(read_text(path, _FILE_BYTES), path))
    if not found:
        raise ConfigError(f"{path}: holds no checkpoint. {_ADVICE}")
    heads: set[SavedHead] = set()
    for checkpoint in found:
        if checkpoint.get("version") != CHECKPOINT_VERSION:
            raise ConfigError(
                f"{path}: this release reads checkpoints of version {CHECKPOINT_VERSION}. Upgrade Capgate."
            )
        try:
            heads.update(msgspec.convert(checkpoint.get("heads"), list[SavedHead]))
        except msgspec.ValidationError as error:
            raise ConfigError(f"{path}: a checkpoint's heads are damaged: {error}. {_ADVICE}") from None
    return [head.message() for head in sorted(heads)]


def _checkpoints(text: str, path: Path) -> Iterator[dict[str, Any]]:
    decoder, position = json.JSONDecoder(), 0
    while match := _LINE_WITH_OBJECT.search(text, position):
        try:
            value, position = decoder.raw_decode(text, match.end())
        except (ValueError, RecursionError):
            position = text.find("\n", match.end()) + 1 or len(text)
            if '"checkpoint"' in text[match.end() : position]:
                line = text.count("\n", 0, match.end()) + 1
                raise ConfigError(f"{path}:{line}: this checkpoint is cut short or damaged. Remove the line.") from None
        else:
            if value.get("event") == "checkpoint":
                yield value
