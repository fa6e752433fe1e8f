"""Keeping secrets out of the config. A secret cannot be recognised, so only plainly harmless text stays in it."""

import os
import re
from collections.abc import Callable, Container, Mapping
from itertools import count

_WORD = re.compile(r"([A-Z]?[a-z]{1,19}){0,3}|[A-Z]{1,12}|[a-z]{1,12}[0-9][a-z]{0,3}|v?[0-9]{1,5}")
_LONGEST_WORD = 20
_BETWEEN_WORDS = re.compile(r"[-_./\\@~ ]|==|(?<=^[A-Za-z]):(?=[\\/])|:(?=latest$|v?[0-9])")
_SECRET_FLAG = re.compile(r"-[pkH]|-.*(key|token|secret|pass|pwd|auth|bearer|cred|cookie|header|dsn|\bpat\b|\bpin\b).*")
_URL = re.compile(r"https?://(?P<rest>[^@]*)")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def is_harmless(text: str) -> bool:
    """A file that exists, or ordinary words and small numbers: a flag, a package, a path, a bare URL."""
    if os.path.isabs(text) and os.path.exists(text):  # noqa: PTH110, PTH117 - these never raise
        return "${" not in text
    if text == ":memory:":  # SQLite and DuckDB take this in place of a file.
        return True
    words = _BETWEEN_WORDS.split(url["rest"] if (url := _URL.fullmatch(text)) else text)
    return all(len(word) <= _LONGEST_WORD and _WORD.fullmatch(word) for word in words)


def names_a_secret(flag: str) -> bool:
    return bool(_SECRET_FLAG.fullmatch(flag) or _SECRET_FLAG.fullmatch(flag.lower()))


def variable_name(*words: str) -> str:
    name = "_".join(re.findall("[A-Z0-9]+", " ".join(words).upper()))
    return name if name[:1].isalpha() else f"MCP_{name}"


def unique(name: str, is_taken: Callable[[str], bool], joint: str = "_") -> str:
    return next(c for n in count(1) if not is_taken(c := name if n == 1 else f"{name}{joint}{n}"))


class EnvFile:
    """The values that the config refers to as `${NAME}`."""

    def __init__(self, reserved: Container[str], saved: Mapping[str, str]) -> None:
        self.values = dict(saved)
        self._reserved = reserved

    def hide(self, value: str, *words: str) -> str:
        """A reference to a variable with this value. The environment would win, so its names are avoided."""

        def is_taken(name: str) -> bool:
            return self.values.get(name, value) != value or name in os.environ or name in self._reserved

        return self.share(unique(variable_name(*words), is_taken), value)

    def share(self, name: str, value: str) -> str:
        """A reference to a variable that has its name already."""
        if self.values.setdefault(name, value) != value:
            return self.hide(value, name)  # Another server depends on the saved value.
        return f"${{{name}}}"

    def lines(self, names: Container[str]) -> list[str]:
        return [f'{name}="{value.translate(_ESCAPES)}"' for name, value in self.values.items() if name in names]
