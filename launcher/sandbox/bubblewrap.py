"""Turns a layout into bubblewrap's options."""

import shlex
import sys
from pathlib import Path

from authz.vocabulary import limits
from launcher.connect import ENDPOINT_FILE
from launcher.sandbox import programs
from launcher.sandbox.layout import Mount
from launcher.sandbox.support import User

HOME = "/home/sandbox"
TOOLS = "/run/capgate/bin"
SCRATCH_BYTES = 1024 * limits.MIB
"""The size of /tmp, of /dev/shm and of the home folder, which are kept in memory."""


def options(steps: list[Mount], cwd: Path, network: bool) -> list[list[str]]:
    found = [["--unshare-all"], *([["--share-net"]] if network else []), ["--unshare-user"], ["--disable-userns"]]
    found += [["--cap-drop", "ALL"], ["--new-session"], ["--die-with-parent"], ["--as-pid-1"]]
    found += [["--hostname", "sandbox"], ["--proc", "/proc"], ["--dev", "/dev"]]
    for scratch in ("/tmp", "/dev/shm", HOME):
        found += [["--size", str(SCRATCH_BYTES)], ["--tmpfs", scratch]]
    for kind, path, target in steps:
        match kind:
            case "read" | "write":
                found.append(["--bind" if kind == "write" else "--ro-bind", str(path), str(path)])
            case "link":
                found.append(["--symlink", target, str(path)])
            case "frozen":
                found.append(["--tmpfs", str(path)])
            case "covered":  # bubblewrap mounts with nodev, so the file cannot even be opened.
                found.append(["--ro-bind", "/dev/null", str(path)])
    if not any(cwd.is_relative_to(step.path) for step in steps if step.kind in ("read", "write")):
        found.append(["--dir", str(cwd)])
    sealed = [str(step.path) for step in steps if step.kind == "frozen"]
    return found + [["--remount-ro", path] for path in (*sealed, "/dev", "/")]


def files(user: User, network: bool, endpoint: str | None) -> dict[str, str]:
    """The files that are generated for the sandbox, by their paths inside it."""
    start = f"import sys; sys.path += {programs.import_path()!r}; from capgate.cli import main; main()"
    found = {
        "/etc/passwd": f"{user.name}:x:{user.uid}:{user.gid}::{HOME}:/bin/sh\n",
        "/etc/group": f"{user.name}:x:{user.gid}:\n",
        f"{TOOLS}/capgate": f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-c", start])} "$@"\n',
    }
    if not network:
        found["/etc/hosts"] = "127.0.0.1 localhost sandbox\n"
    if endpoint:
        found[f"{TOOLS}/{ENDPOINT_FILE}"] = endpoint
    return found


def helper(module: str) -> list[str]:
    """The command that runs one of this package's modules. It ignores PYTHON* variables, and skips `site` for speed."""
    start = f"import sys; sys.path.append({str(programs.PACKAGES)!r}); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", start]
