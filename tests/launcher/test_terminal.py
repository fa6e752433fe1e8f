"""An interactive agent under `capgate run`, typed at from a shell on a real terminal."""

import os
import shlex
import subprocess
import sys

from tests.support.cli import CAPGATE
from tests.support.programs import program
from tests.support.waiting import eventually

AGENT = """
import signal, sys, tty
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print("ready", flush=True)
while (line := input()) != "crash":
    print("heard", line.upper(), flush=True)
tty.setraw(0)
sys.exit(3)
"""
# Makes the terminal this process's own, as a terminal emulator does.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


async def test_the_agent_has_the_terminal_and_job_control_works(host):
    (host.folder / "agent.py").write_text(AGENT)
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    shell = subprocess.Popen(
        [sys.executable, "-c", LOGIN, program("bash"), "--norc", "--noediting"],
        stdin=theirs,
        cwd=host.folder,
        env=os.environ | {"PS1": "prompt> ", "HISTFILE": os.devnull},
    )
    screen = bytearray()

    async def type_and_see(keys, expected):
        def shown():
            try:
                screen.extend(os.read(ours, 4096))
            except BlockingIOError:
                return False
            return expected.encode() in screen

        screen.clear()
        os.write(ours, keys.encode())
        await eventually(shown)

    try:
        run = [*CAPGATE, "run", "--profile", "support", "--principal", "alice", "--", sys.executable, "agent.py"]
        await type_and_see("", "prompt> ")
        await type_and_see(shlex.join(run) + "\n", "ready")
        await type_and_see("one\n", "heard ONE")
        await type_and_see("\x03", "interrupted")  # Ctrl-C is the agent's to handle.
        await type_and_see("\x1a", "prompt> ")
        assert b"Stopped" in screen
        await type_and_see("fg\n", "agent.py")
        await type_and_see("two\n", "heard TWO")
        await type_and_see("crash\n", "prompt> ")
        assert b"0 pending.\r\n" in screen, "the terminal's modes are restored"
        await type_and_see("echo status $?\n", "status 3")
    finally:
        os.close(ours)
        os.close(theirs)
        shell.wait(30)
