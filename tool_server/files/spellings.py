"""The paths that a server might read out of one text."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from authz.vocabulary import limits

_PLAIN = re.compile(r"[A-Za-z0-9_./-]*")
_WORD = re.compile(r"""[^\s"'`,;:=@|&<>()\[\]?#]+""")
_QUOTED = re.compile(r"""(?<=")[^"\n]+(?=")|(?<=')[^'\n]+(?=')""")
_FILE_URL = re.compile(r":(?<=file:)(?://[^/]*)?(?:/(?=[A-Za-z]:))?([^?#]*)", re.IGNORECASE)
"""It begins with the colon, since a search for one fixed character is many times faster."""
_WINDOWS_DEVICE = re.compile(r"^//[?.]/(?=[A-Za-z]:)")
_WINDOWS_SHARE = re.compile(r"^//[^/]+/([A-Za-z])\$(?=/)")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\}|%USERPROFILE%|\$env:USERPROFILE)(?=/|$)", re.IGNORECASE)
_HERE = re.compile(r"^(\$PWD|\$\{PWD\}|%CD%)(?=/|$)", re.IGNORECASE)
_BLANK = "".join(map(chr, range(0x21))) + "\ufeff"


def readings(text: str, home: str) -> set[str]:
    """The text as it stands, and as it is after each kind of tidying that servers and file systems do."""
    if _PLAIN.fullmatch(text):
        return {text}
    tidy = text.partition("\0")[0].strip().strip(_BLANK).strip("\"'")
    found = {text, tidy, tidy.replace("\\", "/")}
    # A URL parser drops tabs and line breaks wherever they stand.
    url = _FILE_URL.search(tidy.replace("\t", "").replace("\r", "").replace("\n", "").replace("\\", "/"))
    if url and len(url[1]) < len(tidy):
        found.add(url[1])
    if len(tidy) <= 3 * limits.PATH_CHARACTERS or url:
        found |= {unquote(each) for each in found}
    return found | {_expanded(each, home) for each in found}


def parts_of(text: str) -> Iterator[str]:
    """The words of a command line, a list or an option such as `--out=FILE`, and whatever stands in quotes."""
    patterns = (_WORD, _QUOTED) if '"' in text or "'" in text else (_WORD,)
    yield from (match[0] for pattern in patterns for match in pattern.finditer(text))


def as_json(text: str) -> object:
    """The list or object that the text spells, or None. Some servers parse such a text before they use it."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _expanded(path: str, home: str) -> str:
    path = _WINDOWS_SHARE.sub(r"\1:", _WINDOWS_DEVICE.sub("", path))
    path = _HERE.sub(".", _HOME.sub(lambda _: home, path))
    if re.match(r"~[\w.-]{1,64}(/|$)", path):
        return os.path.expanduser(path)  # noqa: PTH111 - never raises
    return path
