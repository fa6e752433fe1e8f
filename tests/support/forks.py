"""Python commands that start at once, because each is forked from a server that has done the imports.

Imports are most of what a short command costs. A forked command is still a process of its own, which runs from its
entry point to its exit handlers. What the caller starts is a stand-in (see stand_in.py), so a test that looks at
the process itself, such as at its children, its process group or its imports, must not use `forked`.
"""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import pkgutil
import resource
import runpy
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from authz.system import children

_SOCKET = Path(tempfile.gettempdir(), f"capgate-forks-{secrets.token_hex(4)}", "socket")
_PACKAGES = ("authz", "capgate", "launcher", "tool_server")
_LAZILY_IMPORTED = ("cel_expr_python.cel", "uvloop")
# Python and some libraries read these while they load, so a command that sets its own cannot be forked.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "GRPC_", "OTEL_")
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_LONGEST_REQUEST_BYTES = 2**18


def forked(command, address=_SOCKET):
    """A command to run in place of `python [-P] -m MODULE ...` or `python SCRIPT ...`."""
    if sys.platform != "linux":
        return command
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py")), str(address), *command]


def fork_own_modules(address=_SOCKET):
    """From now on, the embedded authz and the warden that this process starts are forked too."""
    children.subprocess = SimpleNamespace(
        Popen=lambda command, **options: subprocess.Popen(forked(command, address), **options)
    )


@contextmanager
def running_fork_server():
    _SOCKET.parent.mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(_SOCKET))
        listener.listen()
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True)
    fork_own_modules()
    try:
        with server:
            yield
    finally:
        children.subprocess = subprocess
        _SOCKET.unlink()
        _SOCKET.parent.rmdir()


def _import_everything():
    gc.disable()
    names = list(_LAZILY_IMPORTED)
    for package in map(importlib.import_module, _PACKAGES):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        if not name.endswith("__main__"):
            with suppress(ImportError):  # An extra may not be installed.
                importlib.import_module(name)
    gc.freeze()  # Or a collection in a fork would copy every page.
    gc.enable()


def _serve(listener):
    """Exits when stdin is closed. Returns only in a fork, with the connection that the fork is for."""

    def is_wanted():
        return sys.stdin not in select.select([listener, sys.stdin], [], [])[0]

    if is_wanted():
        _import_everything()
        fork_own_modules(listener.getsockname())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while is_wanted():
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def _start(connection):
    """Forks once more, and reports that process's id and exit status. Returns only in it, with Python's arguments."""
    request, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_REQUEST_BYTES, 5)
    if not request:
        os._exit(0)
    *stdio, folder, lifeline = descriptors
    stand_in, command, environment, umask = marshal.loads(request)
    differs = any(
        name.startswith(_READ_AT_START) and value != os.environ.get(name, "") for name, value in environment.items()
    )
    if differs or any(map(os.isatty, stdio)):
        os._exit(0)
    with suppress(ProcessLookupError):
        for limit in _LIMITS:
            resource.setrlimit(limit, resource.prlimit(stand_in, limit))

    if pid := os.fork():
        for descriptor in stdio:
            os.close(descriptor)
        _kill_when_closed(lifeline, pid)
        with suppress(ConnectionError):
            connection.send(b"%d" % pid)
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)

    connection.close()
    os.setsid()
    os.fchdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    _adopt_stdio(stdio)
    for descriptor in descriptors:
        os.close(descriptor)
    return list(command[1:])


def _kill_when_closed(pipe, pid):
    """The kernel sends the signal, so whoever has killed the stand-in and waited for it gets no further answer."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([pipe], [], [], 0)[0]:
        os.kill(pid, signal.SIGKILL)


def _adopt_stdio(descriptors):
    """The streams are buffered as Python's are by default, so that a missing flush shows."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(descriptors[number], number)
        mode, buffering = "w" if number else "r", 1 if name == "stderr" else -1
        stream = os.fdopen(number, mode, buffering, errors=getattr(sys, name).errors, newline="\n", closefd=False)
        stream.buffer.raw.name = f"<{name}>"
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _run(arguments):
    if arguments[0] == "-P":
        del arguments[0]
    else:
        sys.path.insert(0, str(Path.cwd() if arguments[0] == "-m" else Path(arguments[0]).resolve().parent))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        for name in sys.argv[:2]:  # The second is the module that authz.system.children runs.
            if name in sys.modules and not hasattr(sys.modules[name], "__path__") and name.startswith(_PACKAGES):
                del sys.modules[name]  # Or runpy would warn that it is imported already.
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def _main(listener):
    status = None

    @atexit.register  # It is the first to be registered, so it runs last.
    def exit_without_freeing():
        """Freeing every module would copy the server's whole memory, which costs more than most commands."""
        if isinstance(status, int):
            with suppress(OSError, ValueError, AttributeError):  # The normal exit then reports it.
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    try:
        _run(_start(_serve(listener)))
        status = 0
    except SystemExit as leaving:
        status = leaving.code or 0
        raise


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])))
