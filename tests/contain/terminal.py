"""A command on a terminal of the test's own."""

import os
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress

from tests.support.programs import program
from tests.support.waiting import eventually


class Terminal:
    def __init__(self):
        self.ours, self.theirs = os.openpty()
        self.output = b""
        self.resize(40, 200)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.ours, (rows, columns))

    def type(self, text):
        os.write(self.ours, text.encode())

    async def shows(self, text):
        try:
            await eventually(lambda: text.encode() in self.output or self.process.poll() is not None)
            await eventually(lambda: text.encode() in self.output, 5)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.output[-3000:]!r}") from None

    async def status(self):
        await eventually(lambda: self.process.poll() is not None)
        return self.process.returncode

    def read_output(self):
        with suppress(OSError):
            while data := os.read(self.ours, 65536):
                self.output += data


@contextmanager
def on_terminal(argv, **options):
    terminal = Terminal()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    terminal.process = subprocess.Popen([program("setsid"), "--ctty", *argv], **streams | options)
    reading = threading.Thread(target=terminal.read_output, daemon=True)
    reading.start()
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.theirs)
        reading.join(10)
        os.close(terminal.ours)
