"""Writing files: all of them or none."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from authz.formats.text import visible
from authz.system import platform
from authz.system.files import write_whole, writing_to
from authz.system.textfile import decode_text
from authz.vocabulary.errors import ConfigError

_ELSEWHERE = "Choose another folder with --config FOLDER/capgate.yaml."


def require_absent(paths: Iterable[Path]) -> None:
    if taken := [visible(str(path)) for path in paths if os.path.lexists(path)]:
        raise ConfigError(f"Already there: {', '.join(taken)}. `init` overwrites nothing. {_ELSEWHERE}")


class NewFiles:
    """If its block raises, what it wrote is removed again, and what it changed is put back."""

    def __init__(self) -> None:
        self._made: list[Path] = []
        self._changed: dict[Path, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.undo()

    def write(self, path: Path, data: bytes, private: bool = False) -> None:
        try:
            for folder in reversed(path.parents):
                if not folder.is_dir():
                    folder.mkdir()
                    self._made.append(folder)
            if private:
                platform.write_private(path, b"")
            else:
                path.touch(exist_ok=False)
            self._made.append(path)
            path.write_bytes(data)
        except OSError as error:
            where = visible(str(error.filename or path))
            raise ConfigError(f"{where}: cannot be made: {error.strerror}. {_ELSEWHERE}") from None

    def replace(self, path: Path, data: bytes) -> None:
        with writing_to(path):
            self._changed.setdefault(path, path.read_bytes())
        _rewrite(path, data)

    def append_private(self, path: Path, lines: list[str]) -> None:
        """Adds lines to a file of secrets, which is made if need be."""
        if not path.exists():
            self.write(path, b"# Values for the ${NAME} references in the config. Keep this file private.\n", True)
        old = path.read_bytes()
        if b"\0" in old:  # UTF-16 cannot be continued in UTF-8.
            old = decode_text(old, str(path)).encode()
        self.replace(path, old + b"\n" * (not old.endswith(b"\n")) + "".join(f"{line}\n" for line in lines).encode())

    def undo(self) -> None:
        while self._changed:
            _rewrite(*self._changed.popitem())
        while self._made:
            with suppress(OSError):
                path.rmdir() if (path := self._made.pop()).is_dir() else path.unlink()


def _rewrite(path: Path, data: bytes) -> None:
    """The file keeps its permissions."""
    write_whole(path, data, stat.S_IMODE(path.stat().st_mode))
