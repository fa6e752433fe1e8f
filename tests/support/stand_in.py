"""`stand_in.py SOCKET COMMAND...` has the fork server run a Python command, and stands in for that process.

It hands over its stdio, folder, environment and limits, passes signals on, and ends as the command does.
If there is no server, or the server declines, it becomes the command.
"""

# The wrappers of these two modules would take longer to import than all the rest takes to run.
import _signal as signal
import _socket as socket
import marshal
import os
import struct
import sys

PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def main(address, *command):
    lifeline, _held_until_we_die = os.pipe()
    request = marshal.dumps((os.getpid(), command, dict(os.environ), umask := os.umask(0)))
    os.umask(umask)
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    descriptors = struct.pack("5i", 0, 1, 2, os.open(".", os.O_PATH), lifeline)
    try:
        server.connect(address)
        server.sendmsg([request], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
        pid = int(server.recv(16))
    except (OSError, ValueError):
        os.execv(command[0], command)

    for number in PASSED_ON:
        signal.signal(number, lambda number, _: pass_on(pid, number))
    os.closerange(0, 3)  # A pipe must end when the command closes it.
    status = int(server.recv(16))
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def pass_on(pid, number):
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return


if __name__ == "__main__":
    main(*sys.argv[1:])
