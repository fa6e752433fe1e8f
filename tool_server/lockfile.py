"""capgate.lock: the tool definitions that someone has reviewed."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from authz.common import ijson, limits
from authz.common.config import Config
from authz.common.errors import ConfigError
from authz.common.ids import new_id
from authz.common.reasons import Denial
from authz.common.text import visible
from authz.common.textfile import read_text
from authz.common.tools import Pins

VERSION = 1
_MAX_BYTES = 16 * limits.MIB
_MEND = "Restore it from version control, or delete it and run `capgate pin`."


def read_pins(config: Config) -> Pins:
    path = config.lock_path
    if not path.exists():
        return {}
    text = read_text(path, _MAX_BYTES)
    try:
        json.loads(text)  # Its errors have a line number.
        data = ijson.parse(text.encode(), _MAX_BYTES, "Its contents")
    except json.JSONDecodeError as error:
        cause = "a merge conflict is unresolved" if re.search("^<{7}", text, re.M) else f"not JSON: {error.msg}"
        raise ConfigError(f"{path}:{error.lineno}: {cause}. {_MEND}") from None
    except (Denial, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {str(error).rstrip('.')}. {_MEND}") from None
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is int and version > VERSION:
        raise ConfigError(f"{path}: has version {version}, and this release reads {VERSION}. Upgrade Capgate.")
    if version != VERSION or not _is_pins(data.get("servers")):
        raise ConfigError(f"{path}: this is not a lock file of Capgate's. {_MEND}")
    pins: Pins = data["servers"]
    return pins


def write_pins(config: Config, pins: Pins) -> None:
    """Servers and tools are sorted. A definition keeps its own order, in which a model reads the arguments."""
    servers = {server: dict(sorted(tools.items())) for server, tools in sorted(pins.items())}
    replace_file(
        config.lock_path, "".join(f"{line}\n" for line in json_lines({"version": VERSION, "servers": servers}))
    )


def json_lines(value: Any) -> list[str]:
    """Indented JSON in which nothing can hide from a reviewer: invisible characters are spelt out."""
    return [visible(line) for line in json.dumps(value, indent=2, ensure_ascii=False).split("\n")]


def pinned_tools(pins: Pins) -> Iterator[str]:
    return (f"{server}/{name}" for server, tools in pins.items() for name in tools)


def replace_file(path: Path, text: str) -> None:
    """A reader sees the old text or the new, never a part."""
    target = path.resolve()
    draft = target.with_name(new_id(f".{target.name}", 4))
    try:
        with draft.open("xb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise ConfigError(f"{path}: cannot be written: {error.strerror}. Check the folder's permissions.") from None


def _is_pins(servers: Any) -> bool:
    return isinstance(servers, dict) and all(
        isinstance(tools, dict)
        and all(isinstance(definition, dict) and definition.get("name") == name for name, definition in tools.items())
        for tools in servers.values()
    )
