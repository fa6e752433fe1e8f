"""What the log keeps of a call's arguments."""

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from authz.formats import ijson
from authz.formats.fields import NotAnObject, possible_steps, replace_at, values_at
from authz.formats.ijson import JsonObject
from authz.vocabulary import limits

_AUDITED_ARGUMENTS_BYTES = 4 * limits.AUDITED_VALUE_BYTES


def redact(arguments: JsonObject, size: int, secret: Sequence[str]) -> tuple[Any, list[str]]:
    """The arguments with digests for the secret and the very large ones, and the names of those.

    `size` is the length of their JSON.
    """
    if not secret and size <= limits.AUDITED_VALUE_BYTES:
        return arguments, []
    kept = json.loads(ijson.dump(arguments)) if secret else arguments
    names = [name for name in dict.fromkeys(secret) if _hide(kept, name)]
    if size <= limits.AUDITED_VALUE_BYTES:
        return kept, names
    encoded = {name: msgspec.json.encode(value) for name, value in kept.items()}  # On megabytes, `dump` is slow.
    large = {name: data for name, data in encoded.items() if len(data) > limits.AUDITED_VALUE_BYTES}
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


def _hide(arguments: JsonObject, name: str) -> bool:
    """Puts a digest in place of each value of that name, and says whether there was any."""
    hidden = []

    def digest(value: Any) -> JsonObject:
        hidden.append(value)
        return salted_digest(ijson.dump(value))

    for steps in possible_steps(name):
        # An object that was sent as JSON text may hold the secret, so then the whole argument is hidden.
        is_opaque = any(isinstance(found, NotAnObject) for found in values_at(arguments, steps))
        replace_at(arguments, steps[:1] if is_opaque else steps, digest)
    return bool(hidden)
