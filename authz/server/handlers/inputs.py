"""Checking the fields of an operator's request."""

from typing import Any

import msgspec

from authz.formats import ijson
from authz.formats.text import quoted
from authz.token.claims import Name
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Denial


def name_of(value: str, what: str) -> str:
    """Raises a ConfigError unless the value is a name that a token could hold."""
    try:
        return str(msgspec.convert(value, Name))
    except msgspec.ValidationError:
        raise ConfigError(
            f"{quoted(value)} is no {what}. Give 1 to {limits.NAME_CHARACTERS} characters, with no control character."
        ) from None


def json_of(data: bytes, kind: type[Any], field: str) -> Any:
    """An object or an array. No bytes are an empty one."""
    try:
        value = ijson.parse(data, limits.RESOURCE_BYTES, f"The contents of {field}") if data else kind()
    except Denial as denial:
        raise ConfigError(denial.cause) from None
    if not isinstance(value, kind):
        raise ConfigError(f"{field} must be a JSON {'array' if kind is list else 'object'}.")
    return value


def limit_of(wanted: int, default: int) -> int:
    return min(wanted if wanted > 0 else default, limits.LISTED_ITEMS)
