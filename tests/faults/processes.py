"""Real `capgate` processes that start at once: each is forked from a server that has done the imports."""

import asyncio
import importlib
import inspect
import json
import multiprocessing
import os
import signal
import time
from contextlib import suppress

_PRELOADED = "tests.faults.preloaded"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([_PRELOADED])


async def promptly(condition, seconds=60):
    """Like `eventually`, but it looks often at first and then ever less, so that it does not starve a busy machine."""
    began = time.monotonic()
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        await asyncio.sleep(min(0.01 + waited / 5, 0.25))


def _main(folder, log, arguments, plant):
    from capgate.cli import cli

    os.chdir(folder)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    # The fork server hides an ImportError, after which every start would be ten times as slow. This shows it.
    importlib.import_module(_PRELOADED)
    if plant:
        plant()
    cli([*map(str, arguments)], prog_name="capgate")


class Process:
    """A command that can be started again and again. `plant` runs in it first, to break something on purpose."""

    def __init__(self, folder, name, *arguments, plant=None):
        self.log = folder / f"{name}.log"
        self.log.touch()
        self.address = None
        self._arguments = (folder, self.log, arguments, plant)
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_alive(self):
        return self._process is not None and self._process.is_alive()

    def output(self, offset=0):
        """What it has printed, from this byte on."""
        with self.log.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def events(self, name, offset=0):
        lines = self.output(offset).split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def spawn(self):
        self._process = FORKS.Process(target=_main, args=self._arguments, daemon=True)
        self._process.start()
        return self

    async def start(self):
        """Returns once it listens."""
        offset = self.log.stat().st_size
        self.spawn()

        def listening():
            found = self.events("listening", offset)
            assert found or self.is_alive, self.log.read_text()
            return found

        self.address = (await promptly(listening))[0]["address"]
        return self

    def signal(self, number):
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self):
        """The exit status."""
        await promptly(lambda: not self.is_alive)
        return self._process and self._process.exitcode

    async def stop(self):
        self.signal(signal.SIGTERM)
        assert await self.wait() == 0, self.log.read_text()

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.wait()


async def in_processes(function, each_arguments):
    """Runs the coroutine function once for each tuple, in processes that begin together. Gives their results."""
    barrier, pipes = FORKS.Barrier(len(each_arguments)), [FORKS.Pipe(duplex=False) for _ in each_arguments]
    processes = [
        FORKS.Process(target=_send_result, args=(barrier, sender, function, arguments), daemon=True)
        for (_, sender), arguments in zip(pipes, each_arguments, strict=True)
    ]
    for process, (_, sender) in zip(processes, pipes, strict=True):
        process.start()
        sender.close()
    return [await asyncio.to_thread(receiver.recv) for receiver, _ in pipes]


def _send_result(barrier, sender, function, arguments):
    barrier.wait(60)
    sender.send(asyncio.run(function(*arguments)))
