"""What the log keeps of a call's arguments."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from authz.common import ijson, limits
from authz.common.ijson import JsonObject

_AUDITED_ARGUMENTS_BYTES = 4 * limits.AUDITED_VALUE_BYTES


def redact(arguments: JsonObject, size: int, secret: Iterable[str]) -> tuple[Any, list[str]]:
    """The arguments with digests for the secret and the very large ones, and the names of those.

    `size` is the length of their JSON.
    """
    kept, names = arguments, []
    for name in secret:
        replaced = _replace(kept, name)
        if replaced != kept and name not in names:
            kept = replaced
            names.append(name)
    if size <= limits.AUDITED_VALUE_BYTES:
        return kept, names
    large = {name: data for name, value in kept.items() if len(data := ijson.dump(value)) > limits.AUDITED_VALUE_BYTES}
    kept = kept | {name: salted_digest(data) for name, data in large.items()}
    if len(ijson.dump(kept)) > _AUDITED_ARGUMENTS_BYTES:
        return salted_digest(ijson.dump(arguments)), ["*"]
    return kept, [*names, *large]


def redact_malformed(data: bytes, has_secrets: bool) -> tuple[Any, list[str]]:
    if has_secrets or len(data) > limits.AUDITED_VALUE_BYTES:
        return salted_digest(data), ["*"]
    return data.decode(errors="backslashreplace"), []


def salted_digest(data: bytes) -> JsonObject:
    """Whoever has the value can prove that it was this one. The salt keeps equal values from looking equal."""
    salt = os.urandom(16)
    return {"sha256": hashlib.sha256(salt + data).hexdigest(), "salt": salt.hex(), "bytes": len(data)}


def _replace(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_replace(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if name in value:
        return value | {name: salted_digest(ijson.dump(value[name]))}
    first, _, rest = name.partition(".")
    return value | {first: _replace(value[first], rest)} if first in value else value
