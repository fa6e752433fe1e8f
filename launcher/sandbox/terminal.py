"""The sandbox gets a terminal of its own. On the user's, it could type into their shell or read their keys."""

import fcntl
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

assert sys.platform == "linux"

_OUTPUT_FLAGS, _LOCAL_FLAGS = 1, 3
_END_OF_FILE = b"\x04"


@contextmanager
def own_terminal() -> Iterator[list[int]]:
    """Standard input, output and error for the sandbox: those that are a terminal become a new one."""
    real = [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]
    if not real:
        yield [0, 1, 2]
        return
    ours, theirs = os.openpty()
    interactive = real[:2] == [0, 1]
    modes = termios.tcgetattr(real[0])
    if not interactive:
        # The real terminal is shared with a pipeline, so it goes on echoing and ending lines itself.
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST
        modes[_LOCAL_FLAGS] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, modes)

    def resize(*_: object) -> None:
        with suppress(OSError):
            fcntl.ioctl(ours, termios.TIOCSWINSZ, fcntl.ioctl(real[0], termios.TIOCGWINSZ, bytes(8)))

    resize()
    signal.signal(signal.SIGWINCH, resize)
    if interactive:
        tty.setraw(0, termios.TCSADRAIN)
    output = threading.Thread(target=_copy, args=(ours, 1 if 1 in real else real[-1]), daemon=True)
    output.start()
    if 0 in real:
        threading.Thread(target=_copy, args=(0, ours, _END_OF_FILE), daemon=True).start()
    try:
        yield [theirs if descriptor in real else descriptor for descriptor in (0, 1, 2)]
    finally:
        os.close(theirs)
        output.join()
        if interactive:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, modes)


def _copy(source: int, target: int, at_end: bytes = b"") -> None:
    with suppress(OSError):
        while data := os.read(source, 65536):
            while data:
                data = data[os.write(target, data) :]
        os.write(target, at_end)
