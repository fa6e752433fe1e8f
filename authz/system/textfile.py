"""Reading a text file in whichever Unicode encoding an editor or a shell saved it."""

import codecs
import io
import re
from pathlib import Path

from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int = limits.CONFIG_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > max_bytes:
        raise ConfigError(f"{path}: too large. The limit is {max_bytes:,} bytes; check that it is the right file.")
    return decode_text(data, str(path))


def read_env_file(path: Path) -> dict[str, str | None]:
    """NAME=value lines. A `${...}` in a value stays as it is."""
    from dotenv import dotenv_values

    return dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)


def decode_text(data: bytes, name: str) -> str:
    """The text with no byte order mark, and with \\n for every kind of line end."""
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(f"{name}:{line}: this is not {encoding.upper()} text. Save the file as UTF-8.") from None
    return re.sub("\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, the first character is ASCII in practice, so its zero byte gives UTF-16 away.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"
