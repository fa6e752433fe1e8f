"""The clients' many spellings of a server's entry, brought to one."""

import math
import re
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from capgate.setup.dialects import Dialect

_ALIASES = {
    **dict.fromkeys(("httpUrl", "serverUrl", "serverURL", "baseUrl"), "url"),
    **dict.fromkeys(("transport", "transportType"), "type"),
    "environment": "env",
    "http_headers": "headers",
    "auth": "oauth",
}
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamable-http", "streamableHttp", "streamable_http"), "http"),
    "sse": "sse",
    "remote": None,
}
# For each key: Capgate's setting, and the seconds that 1 stands for.
_TIMEOUTS = {
    "tool_timeout_sec": ("timeout", 1),
    "startup_timeout_ms": ("start_timeout", 0.001),
    "startup_timeout_sec": ("start_timeout", 1),
    "initTimeout": ("start_timeout", 0.001),
    "timeout.execution": ("timeout", 0.001),
    "timeout.startup": ("start_timeout", 0.001),
}
_LEAST_MILLISECONDS, _MOST_SECONDS = 1000, 3600


def common_spelling(written: JsonObject) -> JsonObject:
    """The entry with `command` as text, `args`, `env`, `url`, `headers`, `oauth`, and a `type` where it is known."""
    entry = {key: value for key, value in written.items() if value is not None}
    if "httpUrl" in entry:  # It wins over `url` and `type` in Gemini CLI.
        entry = {key: value for key, value in entry.items() if key != "url"} | {"type": "http"}
    match entry.get("command"):
        case [program, *arguments] if "args" not in entry:  # opencode
            entry |= {"command": program, "args": arguments}
        case {"path": program, **rest}:  # Older releases of Zed
            entry |= {"command": program} | {str(key): value for key, value in rest.items() if value is not None}
    for alias, key in _ALIASES.items():
        if alias in entry:
            value = entry.pop(alias)
            if not _is_same(key, entry.setdefault(key, value), value):
                raise ConfigError(f'Its "{alias}" and its "{key}" differ. Keep the one that your client reads.')
    if "type" in entry:
        if not isinstance(entry["type"], str):
            raise ConfigError('Its "type" or "transport" is not a word. Write "stdio", "http" or "sse".')
        if entry["type"] not in _TRANSPORTS:
            raise ConfigError(f'Its "type" is {quoted(entry["type"])}. Capgate speaks "stdio", "http" and "sse".')
        entry["type"] = _TRANSPORTS[entry["type"]]
    if isinstance(entry.get("timeout"), dict):
        entry |= {f"timeout.{key}": value for key, value in entry.pop("timeout").items()}
    for key in (*_TIMEOUTS, "timeout"):
        if isinstance(entry.get(key), str) and re.fullmatch("[0-9]{1,9}", entry[key]):
            entry[key] = int(entry[key])
    return entry


def take_timeouts(entry: JsonObject, dialect: Dialect) -> dict[str, int]:
    """Takes the time-outs out of the entry, and gives them in seconds. One whose meaning is unclear stays there."""
    found = {}
    for key, (setting, unit) in (_TIMEOUTS | {"timeout": ("timeout", unit_of(entry.get("timeout"), dialect))}).items():
        if unit and _is_amount(entry.get(key)):
            found[setting] = math.ceil(entry.pop(key) * unit)
    return found


def unit_of(timeout: Any, dialect: Dialect) -> float | None:
    """The seconds that a `timeout` of 1 stands for. Clients differ, so it may have to be guessed from its size."""
    if not _is_amount(timeout):
        return None
    if timeout < _LEAST_MILLISECONDS:
        return 1
    return dialect.timeout_unit or (0.001 if timeout > _MOST_SECONDS else None)


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 2**31


def _is_same(key: str, one: Any, other: Any) -> bool:
    if key == "type":
        return _TRANSPORTS.get(str(one), one) == _TRANSPORTS.get(str(other), other)
    return bool(one == other)
