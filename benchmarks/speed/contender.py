"""What the measurements need of an engine."""

import asyncio
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.speed.workload import Call, Workload

Ask = Callable[[], Awaitable[list[bool]]]
"""Sends a request that was built beforehand, and gives each call's answer."""


class RawRequest(NamedTuple):
    """One allowed call, for h2load."""

    path: str
    body: bytes
    grpc: bool

    @classmethod
    def of_message(cls, path: str, message: Any) -> "RawRequest":
        data = message.SerializeToString()
        return cls(path, b"\0" + len(data).to_bytes(4) + data, True)


class Contender(ABC):
    """A server in a process of its own, on a Unix socket in `folder`."""

    checks_answers = True

    def __init__(self, name: str, folder: Path, workload: Workload) -> None:
        self.name = name
        self.folder = folder
        self.workload = workload
        self.socket = folder / "socket"
        folder.mkdir()

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    def prepare(self, calls: list[Call]) -> Ask:
        """As a tool server would ask."""

    def prepare_unary(self, calls: list[Call]) -> Ask:
        return self.prepare(calls)

    @abstractmethod
    def raw(self, call: Call) -> RawRequest: ...

    @abstractmethod
    async def recorded(self) -> int:
        """How many times its audit log names a path."""

    async def spawn(self, *command: Any, is_up: Callable[[], bool] | None = None) -> None:
        with (self.folder / "output").open("ab") as output:
            self._child = subprocess.Popen(list(map(str, command)), cwd=self.folder, stdout=output, stderr=output)
        self.process = psutil.Process(self._child.pid)
        while not (is_up or self.socket.exists)():
            if self._child.poll() is not None:
                raise SystemExit(f"{self.name} did not start:\n{(self.folder / 'output').read_text()}")
            await asyncio.sleep(0.05)

    async def stop(self) -> None:
        self._child.kill()
        self._child.wait()

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


def program(name: str, source: str) -> str:
    if found := shutil.which(name):
        return found
    raise SystemExit(f"The benchmark needs {name} on PATH. It is in {source}.")
