"""Whether this machine can make a sandbox, as whom, and what to tell a user whose machine cannot."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from platform import machine
from typing import NamedTuple

from authz.config.sandbox import Sandbox
from authz.formats.text import quoted, visible
from authz.system import platform
from authz.vocabulary.errors import CapgateError, ConfigError
from launcher.sandbox import DID_NOT_START
from launcher.sandbox.seccomp import MACHINES

_OLDEST_VERSION = (0, 8)
_INSTALL = "`apt install bubblewrap` or `dnf install bubblewrap`"


class SandboxError(CapgateError):
    """The sandbox cannot start, so nothing runs."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"The sandbox cannot start, so nothing was run. {cause} {fix}")
        self.cause, self.fix = cause, fix


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    stands_in_for_root: bool = False


def check_platform() -> None:
    if sys.platform != "linux":
        raise SandboxError("It needs Linux.", "On Windows and macOS, use the containers in deploy/.")


def check_agent_sandbox(sandbox: Sandbox) -> None:
    check_platform()
    if sandbox.shares_network:
        raise ConfigError(
            "Only a server's sandbox may have `network: true`. List the hosts that the agent needs, "
            "and set `model:` for a relay."
        )


def bubblewrap() -> str:
    if machine() not in MACHINES:
        raise SandboxError(f"It runs on {' and '.join(MACHINES)} only.", "Use the containers in deploy/.")
    if (path := shutil.which("bwrap")) is None:
        raise SandboxError("bubblewrap (bwrap) is not on PATH.", f"Install it: {_INSTALL}.")
    said = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    if tuple(map(int, re.findall("[0-9]+", said))) < _OLDEST_VERSION:
        raise SandboxError(f"{path} is {quoted(said.strip())}.", "Install bubblewrap 0.8 or later.")
    return path


def sandbox_user(instead_of_root: str) -> User:
    """Root is replaced by a real user, because in a user namespace it would keep its rights over mounted files."""
    if sys.platform != "linux":
        raise NotImplementedError  # `check_platform` comes first. This tells the type checker so.
    import pwd

    if os.geteuid() != 0:
        return User(platform.os_user(), os.geteuid(), os.getegid())
    try:
        entry = pwd.getpwnam(instead_of_root)
    except KeyError:
        raise ConfigError(f"sandbox.user: there is no user {quoted(instead_of_root)}. Name one that exists.") from None
    if 0 in (entry.pw_uid, entry.pw_gid):
        raise ConfigError(f"sandbox.user: {quoted(instead_of_root)} has root's user or group. Name another user.")
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, stands_in_for_root=True)


def give(paths: Iterable[Path], user: User) -> None:
    """Makes the sandbox's user the owner of sockets and folders that the launcher has just created."""
    if sys.platform == "linux" and user.stands_in_for_root:
        for path in paths:
            for entry in (path, *(path.rglob("*") if path.is_dir() else ())):
                os.chown(entry, user.uid, user.gid, follow_symlinks=False)


def failed_start(stderr: str) -> SandboxError:
    said = visible(stderr.strip().rpartition("\n")[2].removeprefix(DID_NOT_START))
    if "a mount namespace" in said:
        fix = "Root has no CAP_SYS_ADMIN here, as in most containers. Start Capgate as another user."
    elif re.search("namespace|uid map|loopback|mount proc|make / slave", said):
        fix = (
            "Allow unprivileged user namespaces: `sysctl user.max_user_namespaces` must be above 0, and Ubuntu needs "
            "an AppArmor profile for bwrap. Inside a container, use the set-up in deploy/ instead."
        )
    else:
        fix = "Check that the sandbox's user may read Python, Capgate and each mount."
    return SandboxError(f"{said.rstrip('.') or 'bubblewrap gave no reason'}.", fix)
