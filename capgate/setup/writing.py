"""Writing new files: all of them or none, and never over an old one."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from authz.common.errors import ConfigError
from authz.common.text import visible


def require_absent(paths: Iterable[Path]) -> None:
    if taken := [visible(str(path)) for path in paths if os.path.lexists(path)]:
        raise ConfigError(
            f"Already there: {', '.join(taken)}. `init` overwrites nothing, so nothing was written. "
            "Choose another folder with --config FOLDER/capgate.yaml."
        )


def write_new(files: Mapping[Path, bytes], private: Collection[Path] = ()) -> None:
    require_absent(files)
    with _undone_on_failure() as made:
        for path, data in files.items():
            try:
                for folder in reversed(path.parents):
                    if not folder.is_dir():
                        folder.mkdir()
                        made.append(folder)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if path in private else 0o666)
                made.append(path)
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
            except OSError as error:
                raise ConfigError(
                    f"{visible(str(error.filename or path))}: cannot be made: {error.strerror}. Nothing was written. "
                    "Choose another folder with --config FOLDER/capgate.yaml."
                ) from None


@contextmanager
def _undone_on_failure() -> Iterator[list[Path]]:
    made: list[Path] = []
    try:
        yield made
    except BaseException:
        for path in reversed(made):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        raise
