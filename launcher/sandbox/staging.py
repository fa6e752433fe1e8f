"""Making mounts reachable when root starts bubblewrap as another user, who may not enter their folders."""

import ctypes
import os
from pathlib import Path

# No sandbox mounts anything from here, so it can be covered.
_STAGE = Path("/sys")
_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


def stage(sources: list[str]) -> dict[str, str]:
    """Gives each source a second, reachable path, in a mount namespace of this process's own.

    The host sees no change, and the files keep their owners and modes.
    """
    _check(_libc.unshare(_CLONE_NEWNS), "a mount namespace")
    _mount("none", Path("/"), _MS_REC | _MS_SLAVE)
    _mount("tmpfs", _STAGE, 0, b"tmpfs", b"mode=755")
    staged = {source: _STAGE / str(number) for number, source in enumerate(sources)}
    for source, path in staged.items():
        if Path(source).is_dir():
            path.mkdir()
        else:
            path.touch()
        _mount(source, path, _MS_BIND | _MS_REC)
    return {source: str(path) for source, path in staged.items()}


def _mount(source: str, target: Path, flags: int, kind: bytes | None = None, options: bytes | None = None) -> None:
    _check(_libc.mount(os.fsencode(source), bytes(target), kind, ctypes.c_ulong(flags), options), source)


def _check(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
