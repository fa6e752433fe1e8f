"""Starting one of our own modules as a process."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from authz.system import platform


def start_module(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """The child imports nothing from the working folder, where an agent may be able to write.

    It is detached from the terminal, because a writer that Ctrl-Z had suspended would block the store for everyone.
    """
    # -P keeps the working folder off the path. An empty or relative entry in PYTHONPATH would put it back.
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(each for each in entries if Path(each).is_absolute())}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, **platform.DETACHED, **options)
