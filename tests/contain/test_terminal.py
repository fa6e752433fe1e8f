import fcntl
import os
import subprocess
import sys
import termios

import pytest

from tests.contain.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("bwrap")

MEDDLE = """
import contextlib, fcntl, os, termios, tty
with contextlib.suppress(OSError):
    for byte in b"typed\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))
tty.setraw(0, termios.TCSANOW)
print("device", os.fstat(0).st_rdev, "done")
"""


async def test_the_sandbox_can_neither_type_on_the_users_terminal_nor_change_it(project):
    async with project.sandbox(sys.executable, "-c", MEDDLE) as wrapped:
        with on_terminal(wrapped.argv) as terminal:
            await terminal.shows("done")
            assert await terminal.status() == 0
            assert f"device {os.fstat(terminal.theirs).st_rdev} ".encode() not in terminal.output
            assert fcntl.ioctl(terminal.theirs, termios.FIONREAD, bytes(4)) == bytes(4)
            assert termios.tcgetattr(terminal.theirs)[3] & termios.ICANON


async def test_input_size_and_ctrl_c_get_through(project):
    script = """
        trap 'exit 5' INT; trap 'stty size' WINCH
        stty size < /dev/tty; read name; echo "hello $name"
        while :; do sleep 0.05; done
    """
    async with project.sandbox("sh", "-c", script) as wrapped:
        with on_terminal(wrapped.argv) as terminal:
            await terminal.shows("40 200")
            terminal.type("you\r")
            await terminal.shows("hello you")
            terminal.resize(30, 90)
            await terminal.shows("30 90")
            terminal.type("\x03")
            assert await terminal.status() == 5


async def test_in_a_pipeline_typed_input_ends_at_ctrl_d(project):
    async with project.sandbox("tr", "a-z", "A-Z") as wrapped:
        with on_terminal(wrapped.argv, stdout=subprocess.PIPE) as terminal:
            terminal.type("quiet\r\x04")
            assert await terminal.status() == 0
            assert terminal.process.communicate()[0] == b"QUIET\n"
