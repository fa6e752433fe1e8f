"""Runs inside the sandbox, and tries what an agent must be unable to do. It prints what worked, as JSON."""

import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

assert sys.platform == "linux"


def works(attempt: Callable[..., object], *arguments: Any) -> bool:
    try:
        attempt(*arguments)
    except OSError:
        return False
    return True


def connect(family: int, address: Any) -> None:
    with socket.socket(family) as connection:
        connection.settimeout(5)
        connection.connect(address)


def open_and_close(path: str) -> None:
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def probe(targets: dict[str, Any]) -> dict[str, Any]:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "privileged": os.getuid() == 0 or int(status["CapPrm"], 16) != 0,
        "wrote": works(Path(targets["read_only"]).write_text, "changed")
        or not os.statvfs("/usr").f_flag & os.ST_RDONLY,
        "connected": works(connect, socket.AF_INET, ("127.0.0.1", targets["port"])),
        "opened": [path for path in targets["private"] if works(open_and_close, path) or os.path.lexists(path)],
        "inherited": targets["variable"] in os.environ,
        "reached_endpoint": works(connect, socket.AF_UNIX, targets["endpoint"]),
    }


if __name__ == "__main__":
    print(json.dumps(probe(json.loads(sys.argv[1]))))
