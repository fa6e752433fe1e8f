"""JSON that every reader takes the same way (RFC 7493), and its canonical form (RFC 8785)."""

import hashlib
import json
import math
from typing import Any, NoReturn

import msgspec
import rfc8785

from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason

MAX_INTEGER = 2**53 - 1

JsonObject = dict[str, Any]


def parse(data: bytes, max_bytes: int, what: str = "The arguments") -> Any:
    """Reads I-JSON. Raises a Denial, `too_large` or `invalid_arguments`, for anything else."""
    if len(data) > max_bytes:
        raise Denial(Reason.TOO_LARGE, f"{what} take {len(data):,} bytes, and the limit is {max_bytes:,}.")
    is_long = len(data) > limits.ARGUMENT_VALUES
    if is_long and _has_too_many_values(data):
        raise Denial(Reason.TOO_LARGE, f"{what} hold over {limits.ARGUMENT_VALUES:,} values.")
    try:
        text = data.decode()
        value = _decoder.decode(text)
        # For a long text, looking at the values is quicker than searching the text for a sign of trouble.
        if is_long or text.count("[") + text.count("{") > limits.NESTING_LEVELS:
            _check_nesting(value)
        if is_long or "\\ud" in text or "\\uD" in text:
            msgspec.json.encode(value)  # It refuses a lone surrogate.
    except RecursionError:
        raise Denial(Reason.TOO_LARGE, f"{what} nest deeper than {limits.NESTING_LEVELS} levels.") from None
    except UnicodeError:
        raise Denial(Reason.INVALID_ARGUMENTS, f"{what} hold text that is not valid Unicode.") from None
    except ValueError as error:
        raise Denial(Reason.INVALID_ARGUMENTS, f"{what} are not valid I-JSON: {error}.") from None
    return value


def parse_object(data: bytes, max_bytes: int, what: str = "The arguments") -> JsonObject:
    """Like `parse`, for an object. No bytes at all are an empty one."""
    if not data:
        return {}
    value = parse(data, max_bytes, what)
    if not isinstance(value, dict):
        raise Denial(Reason.INVALID_ARGUMENTS, f"{what} must be a JSON object.")
    return value


def dump(value: Any) -> bytes:
    """Compact JSON. NaN and lone surrogates are written as they are, so that `parse` refuses them."""
    return _encoder.encode(value).encode(errors="surrogatepass")


def digest(value: Any) -> str:
    """SHA-256, in hex, of the canonical form. Raises ValueError for NaN, infinity or a lone surrogate."""
    try:
        # Python writes a string as the RFC does, and over ten times as fast as the library.
        canonical = _encoder.encode(value).encode() if type(value) is str else rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        # Real schemas have bounds such as 2^63 - 1. The RFC takes every number as a double.
        canonical = rfc8785.dumps(json.loads(dump(value), parse_int=float))
    return hashlib.sha256(canonical).hexdigest()


def _has_too_many_values(data: bytes) -> bool:
    """Before parsing, since millions of them would keep every other call waiting."""
    if len(data) - len(data.translate(None, b",[{")) <= limits.ARGUMENT_VALUES:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') // 4 > limits.ARGUMENT_VALUES:  # A value and its key have four quotes.
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return sum(map(outside_strings.count, b",[{")) > limits.ARGUMENT_VALUES


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("an object has the same key twice")
    return value


def _integer(text: str) -> int:
    if len(text) > 17 or abs(value := int(text)) > MAX_INTEGER:
        raise ValueError("an integer is beyond ±(2^53 - 1)")
    return value


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError("a number is too large")
    return value


def _constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a number")


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.NESTING_LEVELS):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise RecursionError


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant)
_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
