"""The other values that a server may take a value for.

pydantic reads "2_2" as 22 and "yes" as true. zod can read "0x16" as 22, and trim text. A schema seldom shows that they
will. So a rule that says what is not allowed has to cover all of these spellings.
"""

import binascii
import functools
import ipaddress
import json
import math
import posixpath
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import UTC
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from authz.formats.ijson import MAX_INTEGER
from authz.vocabulary import limits

# All that Python, JavaScript or Rust trims.
_SPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000\ufeff"
)
_CONTROLS = "".join(map(chr, range(0x21)))
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "enabled", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "disabled", "0"), False),
}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")
_OCTAL = re.compile(r"[+-]?0[0-7]++")
_ZEROS_BEFORE_A_SIGN = re.compile(r"\+?0++(?=[+-])")
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*+:[/\\]|(?:https?|wss?|ftp|file):)", re.IGNORECASE)
_LEADS_ELSEWHERE = re.compile(r"[\\\x00-\x1f]|/\.\.?(?:[/?#]|$)")
_RUN_OF_MARKS = re.compile(r"[^\w\x00-\x7f]{9}")


def trimmed(text: str) -> str:
    return text.strip(_SPACE)


def is_rounded(value: Any) -> bool:
    """Whether this is a number so large that several integers are all read as it."""
    return type(value) in (int, float) and abs(value) > MAX_INTEGER


def as_number(value: Any) -> int | float | None:
    """The number that a server would convert the value to, if there is one."""
    if not isinstance(value, str):
        number = float(value)
    else:
        try:
            number = float(digits := _digits(value))
        except ValueError:
            try:
                number = float(int(digits, 0))
            except (ValueError, OverflowError):
                return None
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() and not is_rounded(number) else number


def as_boolean(value: Any) -> bool | None:
    """The boolean that a server would convert the value to, if there is one."""
    if isinstance(value, str):
        return _BOOLEANS.get(trimmed(value).lower())
    return bool(value) if value in (0, 1) else None


def as_text(value: Any) -> str:
    """The text that a server would convert the value to."""
    if isinstance(value, str):
        return trimmed(value)
    return json.dumps(value if isinstance(value, bool) else as_number(value))


def url_readings(text: str) -> list[str]:
    """If the text is a URL: as a parser normalizes it, and with its path decoded and resolved, as a router reads it."""
    text = trimmed(text).lstrip(_CONTROLS)
    if not _URL.match(re.sub("[\t\r\n]", "", text[:64])):
        return []
    readings = []
    with suppress(ValueError):
        readings += _urls(text)
    for url in (text, *readings[:1]):
        scheme, slashes, rest = url.partition("://")
        path, *tail = re.split("([?#])", rest, maxsplit=1)
        if slashes and path:
            resolved = posixpath.normpath(_percent_decoded(path)) + ("/" if path.endswith("/") else "")
            readings.append(f"{scheme}://{resolved}{''.join(tail)}")
    return readings


def leads_elsewhere(text: str) -> bool:
    """Whether a URL parser would do more to the text than tidy it: resolve `..`, or read a backslash as a slash."""
    return bool(_LEADS_ELSEWHERE.search(_percent_decoded(trimmed(text).partition("?")[0])))


def _percent_decoded(text: str) -> str:
    """`urllib.parse.unquote` takes seconds on the largest argument. Quoted-printable has the same escapes, with `=`."""
    return binascii.a2b_qp(text.replace("=", "=3D").replace("%", "=").encode()).decode(errors="replace")


def container_in(text: str) -> type | None:
    """`list`, `dict` or the type of None, if the text is JSON for such a value. The Python SDK would parse it."""
    text = text.strip(" \t\r\n")
    if text == "null":
        return type(None)
    kind = {"[]": list, "{}": dict}.get(text[:1] + text[-1:])
    # Text that is too long or too deep to parse quickly counts as JSON.
    if kind and len(text) <= limits.CHECKED_LIST_CHARACTERS:
        try:
            json.loads(text, parse_int=str)
        except ValueError:
            return None
        except RecursionError:
            pass
    return kind


class DenyList:
    """Values that are withheld. `value in deny_list` holds for every spelling of one of them."""

    def __init__(self, listed: Iterable[Any], ignore_case: bool) -> None:
        self._ignore_case = ignore_case
        self._withheld: dict[_Reader, set[Hashable]] = {}
        for item in listed:
            for reader in _readers_for(item):
                if readings := self._read(reader, item):
                    self._withheld.setdefault(reader, set()).update(readings)
            if (number := _number_listed(item)) is not None:
                self._withheld.setdefault(_numbers, set()).update((number, float(Decimal(number))))

    def __contains__(self, value: Any) -> bool:
        return any(not known.isdisjoint(self._read(reader, value)) for reader, known in self._withheld.items())

    def _read(self, reader: "_Reader", value: Any) -> list[Hashable]:
        try:
            readings = reader(value)
        except (ValueError, OverflowError):
            return []
        return [each.casefold() if self._ignore_case and isinstance(each, str) else each for each in readings]


_Reader = Callable[[Any], list[Any]]
"""Gives all that a value may be read as in one type. If there is nothing, it may also raise ValueError."""


def _readers_for(listed: Any) -> list[_Reader]:
    """Listed text such as "1.10" or "no" is a name, so it does not stand for the number 1.1 or for false."""
    if type(listed) is bool:
        return [_booleans]
    if type(listed) is not str:
        return []
    if listed.lower() in ("true", "false"):
        return [_texts, _booleans]
    return (
        [_texts]
        if as_number(listed) is not None
        else [_texts, _uuids, _urls, _addresses, _networks, _moments, _durations]
    )


def _number_listed(listed: Any) -> int | float | None:
    if type(listed) is str:
        return int(listed) if _PLAIN_INTEGER.fullmatch(listed) else None
    return None if type(listed) is bool else listed


def _digits(text: str) -> str:
    # JavaScript reads empty text as 0, and pydantic drops leading zeros before it looks for a sign.
    if not (text := trimmed(text)):
        return "0"
    digits = text.replace("_", "")
    zeros = _ZEROS_BEFORE_A_SIGN.match(digits)
    return digits[zeros.end() :] if zeros else digits


def _numbers(value: Any) -> list[Any]:
    if (number := as_number(value)) is None:
        return []
    if not isinstance(value, str):
        return [number]
    # A long id that is sent as text keeps all of its digits, so its neighbours are not withheld with it.
    readings: list[Any] = [] if is_rounded(number) and _PLAIN_INTEGER.fullmatch(value) else [number]
    digits = _digits(value)
    if is_rounded(number):
        with suppress(ArithmeticError):
            readings.append(Decimal(digits))
    if _OCTAL.fullmatch(digits):
        readings.append(int(digits, 8))
    return readings


def _booleans(value: Any) -> list[Any]:
    return [] if (boolean := as_boolean(value)) is None else [boolean]


def _texts(value: Any) -> list[Any]:
    """Trimmed, in one Unicode form, and as a path type would tidy it."""
    text = as_text(value)
    # Normalizing takes quadratic time on a run of accents, and no real name has a long one.
    if not text.isascii() and len(text) <= limits.PATH_CHARACTERS and not _RUN_OF_MARKS.search(text):
        text = unicodedata.normalize("NFC", text)
    return [text, posixpath.normpath(text)] if "/" in text else [text]


def _parsed(kind: str, value: Any) -> Any:
    return _validator(kind).validate_python(as_text(value))


@functools.cache
def _validator(kind: str) -> SchemaValidator:
    return SchemaValidator(getattr(core_schema, f"{kind}_schema")())


def _uuids(value: Any) -> list[Any]:
    return [_parsed("uuid", value)]


def _urls(value: Any) -> list[Any]:
    return [str(_parsed("url", value))]


def _addresses(value: Any) -> list[Any]:
    address = ipaddress.ip_address(as_text(value))
    return [getattr(address, "ipv4_mapped", None) or address]


def _networks(value: Any) -> list[Any]:
    return [ipaddress.ip_network(as_text(value))]


def _moments(value: Any) -> list[Any]:
    """The instant, and also the time on the clock, since a `date` drops the offset."""
    moment = _parsed("datetime", value)
    return [moment.replace(tzinfo=UTC), moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)]


def _durations(value: Any) -> list[Any]:
    return [_parsed("timedelta", value)]


def _written(reader: _Reader, write: Callable[[Any], Any] = to_jsonable_python) -> Callable[[Any], Any]:
    """A conversion that reads a value as that type, and writes it out again. It gives None for any other value."""

    def convert(value: Any) -> Any:
        try:
            return write(reader(value)[-1])
        except (ValueError, OverflowError):
            return None

    return convert


def _lower_domain(value: Any) -> str | None:
    local, at, domain = as_text(value).removesuffix(">").rpartition("<")[2].rpartition("@")
    return f"{local}@{domain.lower()}" if at else None


_AS_UUID = (_written(_uuids, str), _written(_uuids, lambda uuid: str(uuid).upper()))
CANONICAL_FORMS: dict[str, tuple[Callable[[Any], Any], ...]] = {
    **dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), _AS_UUID),
    **dict.fromkeys(("ipv4", "ipv6", "ipvanyaddress"), (_written(_addresses, str),)),
    **dict.fromkeys(("ipv4network", "ipv6network", "ipvanynetwork"), (_written(_networks, str),)),
    **dict.fromkeys(("uri", "url"), (_written(_urls),)),
    **dict.fromkeys(("path", "file-path", "directory-path"), (_written(_texts),)),
    "date-time": (_written(_moments), _written(_moments, lambda moment: moment.isoformat())),
    "date": (_written(lambda value: _moments(value)[:1], lambda moment: moment.date().isoformat()),),
    "time": (_written(lambda value: [_parsed("time", value)]),),
    "duration": (_written(_durations),),
    "email": (_lower_domain,),
}
"""By a schema's `format`, the usual ways to write the value that the server reads."""
