"""The sandbox's outer process. It starts bubblewrap, passes signals in, and exits with the command's status.

Its plan comes over a socket, so no secret is on disk or in an argument. When that socket closes, the sandbox dies.
"""

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from launcher.sandbox import CANNOT_START, DID_NOT_START, identity, seccomp, terminal

assert sys.platform == "linux"

_MFD_CLOEXEC = 1
_SIGNAL_DELAY_SECONDS = 0.2
_PASSED_IN = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def main() -> None:
    try:
        lifeline = socket.socket(socket.AF_UNIX)
        lifeline.connect(sys.argv[1])
        plan = json.loads(lifeline.makefile("rb").readline())
        plan["inside"]["trial"] = "--trial" in sys.argv
        with terminal.own_terminal() as streams:
            status = _run(plan, streams, lifeline)
    except (OSError, ValueError) as error:
        print(f"{DID_NOT_START}{error}", file=sys.stderr)
        status = CANNOT_START
    sys.exit(128 - status if status < 0 else status)


def _file_in_memory() -> int:
    """Some builds of Python, such as conda's, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"capgate", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _run(plan: dict[str, Any], streams: list[int], lifeline: socket.socket) -> int:
    control, inside = socket.socketpair()
    descriptors = [inside.detach()]

    def as_descriptor(data: bytes) -> str:
        descriptors.append(_file_in_memory())
        os.pwrite(descriptors[-1], data, 0)
        return str(descriptors[-1])

    def pass_in(number: int, _: object) -> None:
        with suppress(OSError):
            control.send(bytes([number]))

    for number in _PASSED_IN:
        signal.signal(number, pass_in)
    sources = {option[2]: option[1] for option in plan["options"] if option[0].endswith("bind")}
    plan["inside"]["mounts"] = {target: identity.identify(source) for target, source in sources.items()}
    other_user: dict[str, Any] = {}
    staged: dict[str, str] = {}
    if os.geteuid() == 0:
        from launcher.sandbox.staging import stage

        other_user = {"user": plan["uid"], "group": plan["gid"], "extra_groups": []}
        staged = stage(list(dict.fromkeys(sources.values())))
        _hand_over(streams, plan["uid"])

    arguments = [plan["bwrap"], "--seccomp", as_descriptor(seccomp.program(os.uname().machine))]
    for path, text in plan["files"].items():
        arguments += ["--perms", "0555", "--file", as_descriptor(os.fsencode(text)), path]
    for flag, *values in plan["options"]:
        arguments += [flag, staged.get(values[0], values[0]), values[1]] if flag.endswith("bind") else [flag, *values]
    arguments += ["--", *plan["init"], str(descriptors[0]), as_descriptor(json.dumps(plan["inside"]).encode())]
    # bubblewrap inherits these blocked signals. If one reached it, the command would die with no time to clean up.
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_IN)
    bubblewrap = subprocess.Popen(
        arguments,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        env={},
        cwd="/",
        pass_fds=descriptors,
        start_new_session=True,
        **other_user,
    )
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_IN)
    for descriptor in descriptors:
        os.close(descriptor)

    def die_with_launcher() -> None:
        with suppress(OSError):
            lifeline.recv(1)
        shutil.rmtree(plan["folder"], ignore_errors=True)  # A launcher that was killed could not remove it.
        control.close()
        bubblewrap.kill()

    threading.Thread(target=die_with_launcher, daemon=True).start()
    # Python runs a signal's handler only when this thread wakes. One that another thread took does not wake it.
    waiting = threading.Thread(target=bubblewrap.wait)
    waiting.start()
    while waiting.is_alive():
        waiting.join(_SIGNAL_DELAY_SECONDS)
    return bubblewrap.returncode


def _hand_over(streams: list[int], uid: int) -> None:
    """Gives pipes and the new terminal to the sandbox's user, who could otherwise not open /dev/stdout."""
    for descriptor in streams:
        if descriptor > 2 or os.readlink(f"/proc/self/fd/{descriptor}").startswith("pipe:"):  # noqa: PTH115
            os.fchown(descriptor, uid, -1)
