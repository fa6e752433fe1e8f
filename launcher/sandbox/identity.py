"""Making sure that what got mounted is what was checked.

bubblewrap follows links, and another sandbox may put one in a mount's place at any moment. So the outer process
notes each path's inode without following links, and process 1 checks that the same inode was mounted.
"""

import os
import re
import sys

assert sys.platform == "linux"


def identify(path: str) -> list[int]:
    """The device and inode at an absolute path. Raises OSError if a link stands in it."""
    descriptor = os.open("/", os.O_PATH)
    try:
        for name in filter(None, path.split("/")):
            above, descriptor = descriptor, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(above)
        status = os.fstat(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)
    return [status.st_dev, status.st_ino]


def first_misplaced(expected: dict[str, list[int]]) -> str | None:
    """The first path that is no mount point, or has something else mounted. It runs inside the sandbox."""
    with open("/proc/self/mountinfo", "rb") as table:  # noqa: PTH123 - pathlib would slow every start
        escaped = [line.split(b" ")[4] for line in table]
    points = {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each)) for each in escaped}
    for path, identity in expected.items():
        try:
            if path not in points or identify(path) != identity:
                return path
        except OSError:
            return path
    return None
