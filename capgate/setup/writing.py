"""Writing new files: all of them or none, and never over an old one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from authz.formats.text import visible
from authz.system import platform
from authz.vocabulary.errors import ConfigError

_ELSEWHERE = "Choose another folder with --config FOLDER/capgate.yaml."


def require_absent(paths: Iterable[Path]) -> None:
    if taken := [visible(str(path)) for path in paths if os.path.lexists(path)]:
        raise ConfigError(f"Already there: {', '.join(taken)}. `init` overwrites nothing. {_ELSEWHERE}")


class NewFiles:
    """If its block raises, what it wrote is removed again."""

    def __init__(self) -> None:
        self._made: list[Path] = []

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

    def undo(self) -> None:
        while self._made:
            with suppress(OSError):
                path.rmdir() if (path := self._made.pop()).is_dir() else path.unlink()
