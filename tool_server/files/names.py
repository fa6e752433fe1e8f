"""Comparing paths as text."""

import os
import unicodedata
from pathlib import PurePath
from typing import Any


def is_within(path: str, folder: str, flavour: Any = os.path) -> bool:
    """By whole segments, and on Windows whatever the case. A folder is within itself."""
    path, folder = flavour.normcase(path), flavour.normcase(folder)
    return bool(path == folder or path.startswith(folder.rstrip(flavour.sep) + flavour.sep))


def folded(name: str) -> str:
    """The same for all the spellings that some file system or some server takes for one name."""
    if not name.isascii():
        name = "".join(c for c in unicodedata.normalize("NFKD", name) if unicodedata.category(c) != "Cf")
        name = unicodedata.normalize("NFKD", name.upper().casefold())
    return name.lower().strip().rstrip(". ")


def folded_path(path: str) -> str:
    return str(PurePath(*(folded(name) or name for name in PurePath(path).parts)))
