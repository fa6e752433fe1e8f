"""Process 1 of the sandbox. It starts the command, and when it exits the kernel kills every other process."""

import ctypes
import fcntl
import json
import os
import signal
import socket
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from launcher.sandbox import CANNOT_START, DID_NOT_START, identity

assert sys.platform == "linux"

_PR_SET_DUMPABLE = 4
_CANNOT_EXECUTE = 126


def main() -> None:
    control, plan_file = map(int, sys.argv[1:])
    os.set_inheritable(control, False)
    with os.fdopen(plan_file, "rb") as file:
        plan = json.load(file)
    if path := identity.first_misplaced(plan["mounts"]):
        print(f"{DID_NOT_START}{path!r} was replaced after it was checked. See what it is now.", file=sys.stderr)
        sys.exit(CANNOT_START)
    if plan["trial"]:
        print(json.dumps(_observe(plan)))
        return
    # The command runs as the same user. It must be unable to trace this process, or to signal it.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if terminals := [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]:
        fcntl.ioctl(terminals[0], termios.TIOCSCTTY, 0)
    for port, path in plan["ports"]:
        _in_background(_forward, socket.create_server(("127.0.0.1", port)), path)
    command = _start(plan)
    _in_background(_obey, control)
    while (ended := os.wait())[0] != command:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(128 - status if status < 0 else status)


def _start(plan: dict[str, Any]) -> int:
    env = plan["env"]
    env["PATH"] = ":".join(folder for folder in env["PATH"].split(":") if os.access(folder, os.X_OK))
    try:
        os.chdir(plan["cwd"])
        return os.posix_spawn(
            plan["argv"][0], plan["argv"], env, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"capgate: {plan['argv'][0]!r} does not start in the sandbox: {error.strerror}.", file=sys.stderr)
        print("Add what it needs, such as its interpreter, to `sandbox.read`.", file=sys.stderr)
        sys.exit(_CANNOT_EXECUTE)


def _observe(plan: dict[str, Any]) -> dict[str, Any]:
    with open("/proc/self/status") as file:  # noqa: PTH123 - pathlib would slow every start
        status = dict(line.split(":", 1) for line in file)
    return {
        "uid": os.getuid(),
        "capabilities": int(status["CapPrm"], 16),
        "closed": [[path, mode] for path, mode in plan["needs"] if not os.access(path, mode)],
    }


def _obey(control: int) -> None:
    """Sends the command each signal that comes as a byte. If the stream ends, the outer process is gone."""
    with suppress(OSError):
        while number := os.read(control, 1):
            os.killpg(0, number[0])
    os._exit(128 + signal.SIGKILL)


def _forward(listener: socket.socket, path: str) -> None:
    while True:
        with suppress(OSError, RuntimeError):  # With no descriptor or thread left, drop this connection.
            _in_background(_join, listener.accept()[0], path)


def _join(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as outside, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outside.connect(path)
        sending = _in_background(_copy, client, outside)
        _copy(outside, client)
        sending.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _in_background(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
