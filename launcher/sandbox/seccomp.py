"""A system call filter for what namespaces do not separate: kernel keyrings, and sockets to a hypervisor."""

import errno
import struct
from typing import NamedTuple


class _Calls(NamedTuple):
    architecture: int
    socket: int
    keyring: tuple[int, ...]


_MACHINES = {
    "x86_64": _Calls(0xC000003E, socket=41, keyring=(248, 249, 250)),
    "aarch64": _Calls(0xC00000B7, socket=198, keyring=(217, 218, 219)),
}
MACHINES = tuple(_MACHINES)
_IO_URING_SETUP = 425  # io_uring can make a socket without calling socket().
_AF_VSOCK = 40
_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOSYS


def program(machine: str) -> bytes:
    """Classic BPF. An instruction is its code, how many to skip if true, how many if false, and a value."""
    calls = _MACHINES[machine]
    refuse, allow = (_RETURN, 0, 0, _REFUSE), (_RETURN, 0, 0, _ALLOW)
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, calls.architecture), refuse]
    code += [(_LOAD, 0, 0, _CALL), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in (*calls.keyring, _IO_URING_SETUP):
        code += [(_IF_EQUAL, 0, 1, call), refuse]
    code += [(_IF_EQUAL, 1, 0, calls.socket), allow]
    code += [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 0, 1, _AF_VSOCK), refuse, allow]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in code)
