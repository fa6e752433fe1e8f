"""Outside programs. A test that needs a missing one is skipped with its name, and fails in CI."""

import errno
import json
import os
import secrets
import shutil
import socket
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
NODE_PEERS = ROOT / "tests" / "node"
_PORTS = range(20_000, 32_768)
_CLAIMS = []


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(name)


def node_package(name):
    """The folder of an npm package from tests/node/package.json."""
    program("node")
    folder = NODE_PEERS / "node_modules" / name
    return folder if folder.exists() else missing(f"{name} (make peers)")


def path_with_node_package(name, folder, path):
    """`path` with the package's programs first, as links in `folder`.

    node_modules/.bin will not do, because two packages there have a program called `pi`.
    """
    package = node_package(name)
    programs = json.loads((package / "package.json").read_text())["bin"]
    if isinstance(programs, str):
        programs = {package.name: programs}
    folder.mkdir(parents=True, exist_ok=True)
    for command, file in programs.items():
        (folder / command).unlink(missing_ok=True)
        (folder / command).symlink_to((package / file).resolve())
    return f"{folder}{os.pathsep}{path}"


def peer_environment(name):
    """The bin folder of the virtual environment that requirements/NAME.in describes."""
    folder = ROOT / f".venv-{name}"
    return folder / "bin" if (folder / "installed").exists() else missing(f"{folder.name} (make peers)")


def free_port():
    """A port that stays free until the caller uses it.

    It is below those that the system gives to connections and to port 0. Holding its UDP twin keeps other workers off.
    """
    while True:
        address = ("127.0.0.1", secrets.choice(_PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as listener:
                listener.bind(address)
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _CLAIMS.append(claim)
            return address[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
