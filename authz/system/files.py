"""Writing a file so that no reader sees half of it, and no file is lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from authz.system import platform
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.ids import new_id


def sync_folder(folder: Path) -> None:
    """Makes a new or renamed file survive a power cut, where the system can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            platform.sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns an OSError into a ConfigError that names the path."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}. Check the folder.") from None


@contextmanager
def written_whole(path: Path, mode: int | None = 0o600) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error.

    With no `mode` it is an ordinary file, whose permissions the user's umask decides.
    """
    path = Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
    draft = path.with_name(new_id(".partial", 6))
    with writing_to(path):
        if mode is not None:
            platform.write_private(draft, b"")
        try:
            with draft.open("xb" if mode is None else "wb") as file:
                yield file
                file.flush()
                platform.sync_to_disk(file.fileno())
            if mode is not None:
                draft.chmod(mode)
            draft.replace(path)
            sync_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, mode: int | None = 0o600) -> None:
    with written_whole(path, mode) as file:
        file.write(data)


def refuse_to_overwrite(*paths: Path, advice: str) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists, and was left as it is. {advice}")
