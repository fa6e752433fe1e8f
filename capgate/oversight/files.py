"""Writing a file so that no reader sees half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from authz.common import platform
from authz.common.errors import ConfigError
from authz.common.ids import new_id


@contextmanager
def written_whole(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    path = path.resolve()
    draft = path.with_name(new_id(".partial", 6))
    try:
        platform.write_private(draft, b"")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}. Check the folder.") from None


def refuse_to_overwrite(*paths: Path, advice: str) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise ConfigError(f"{path} exists, and was left as it is. {advice}")
