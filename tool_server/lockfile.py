"""capgate.lock: the tool definitions that someone has reviewed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from authz.config.file import Config
from authz.formats import ijson
from authz.formats.text import visible
from authz.formats.tools import RESERVED_NAMES, Pins, tools_among
from authz.system.files import written_whole
from authz.system.textfile import read_text
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Denial

VERSION = 2
"""Version 2 added the reserved names. A file with none is written as version 1, which earlier releases read."""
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
    if version not in (1, VERSION) or not _is_pins(data.get("servers")):
        raise ConfigError(f"{path}: this is not a lock file of Capgate's. {_MEND}")
    pins: Pins = data["servers"]
    return pins


def write_pins(config: Config, pins: Pins) -> None:
    """Servers and tools are sorted. A definition keeps its own order, in which a model reads the arguments."""
    servers = {server: dict(sorted(tools.items())) for server, tools in sorted(pins.items())}
    has_reserved = any(tools != tools_among(tools) for tools in pins.values())
    lines = json_lines({"version": VERSION if has_reserved else 1, "servers": servers})
    with written_whole(config.lock_path, mode=None) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def json_lines(value: Any) -> list[str]:
    """Indented JSON in which nothing can hide from a reviewer: invisible characters are spelt out."""
    return [visible(line) for line in json.dumps(value, indent=2, ensure_ascii=False).split("\n")]


def pinned_tools(pins: Pins) -> Iterator[str]:
    return (f"{server}/{name}" for server, tools in pins.items() for name in tools_among(tools))


def _is_pin(name: str, definition: Any) -> bool:
    return isinstance(definition, dict) and (definition.get("name") == name or name in RESERVED_NAMES)


def _is_pins(servers: Any) -> bool:
    return isinstance(servers, dict) and all(
        isinstance(tools, dict) and all(_is_pin(name, definition) for name, definition in tools.items())
        for tools in servers.values()
    )
