"""One command line, run by bash in a terminal of its own."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress

CTRL_C = "\x03"
PATIENCE_SECONDS = 120  # Only ends a hang.


class Terminal:
    def __init__(self, line, folder, environment):
        self.line = line
        self._ours, theirs = os.openpty()
        # A session's leader that opens a terminal is given it, so Ctrl-C works.
        script = f"exec 0<>{os.ttyname(theirs)}\n{line}"
        self._process = subprocess.Popen(
            ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        self._bytes, self._closed, self._changed = b"", False, threading.Condition()
        self._reading = threading.Thread(target=self._read, daemon=True)
        self._reading.start()

    @property
    def screen(self):
        """Without colours, and without progress bars that were erased."""
        return re.sub(r"(?m)^.*\x1b\[2K|\x1b\[[\d;?]*[a-zA-Z]|\r", "", self._bytes.decode(errors="replace"))

    def wait_for(self, text, then=""):
        """Waits until `text` is on the screen, and types `then`."""
        with self._changed:
            self._changed.wait_for(lambda: text in self.screen or self._closed, PATIENCE_SECONDS)
        assert text in self.screen, f"no {text!r} from {self}"
        os.write(self._ours, then.encode())
        return self

    def wait(self, status=0):
        """Gives the screen, once the command has ended with that status."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE_SECONDS)
            self._reading.join(PATIENCE_SECONDS)
        assert self._process.returncode == status, f"exit {self._process.returncode} from {self}"
        assert "Traceback" not in self.screen, str(self)
        return self.screen

    def is_running(self):
        return self._process.poll() is None

    def close(self):
        for stop in (signal.SIGTERM, signal.SIGKILL):
            if self.is_running():
                os.killpg(self._process.pid, stop)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(30)
        self._reading.join(30)
        os.close(self._ours)

    def __str__(self):
        return f"$ {self.line}\n{self.screen}"

    def _read(self):
        while not self._closed:
            try:
                data = os.read(self._ours, 65536)
            except OSError:  # Linux's way to say that every writer has gone.
                data = b""
            with self._changed:
                self._bytes, self._closed = self._bytes + data, not data
                self._changed.notify_all()
