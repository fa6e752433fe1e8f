"""Starting one of our own modules as a process."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

from authz.system import platform
from authz.system.collector import collect_less_often


def start_module(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """The child imports nothing from the working folder, where an agent may be able to write.

    It is detached from the terminal, because a writer that Ctrl-Z had suspended would block the store for everyone.
    """
    # -P keeps the working folder off the path. An empty or relative entry in PYTHONPATH would put it back.
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(each for each in entries if Path(each).is_absolute())}
    command = [sys.executable, "-P", "-m", __name__, module, *arguments]
    return subprocess.Popen(command, env=environment, **platform.DETACHED, **options)


if __name__ == "__main__":
    collect_less_often()  # It must come before the module's imports.
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
