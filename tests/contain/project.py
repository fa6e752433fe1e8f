"""A folder with a config, and commands in a sandbox beside it."""

import asyncio
import json
import os
import pwd
import subprocess

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from launcher.sandbox.job import Job
from launcher.sandbox.start import sandboxed

AS_ROOT = os.geteuid() == 0
SANDBOX_USER = pwd.getpwnam("nobody") if AS_ROOT else pwd.getpwuid(os.geteuid())


class Project:
    def __init__(self, parent):
        self.folder = parent.resolve() / "my prøject"
        self.folder.mkdir()
        self.configure()

    def configure(self, **sections):
        self.write("capgate.yaml", json.dumps({"version": 1} | sections, indent=1))
        self.config = Config(self.folder / "capgate.yaml")

    def write(self, name, text="text"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def open_to_sandbox_user(self):
        """So that only the sandbox, and no file's mode, stands in the way."""
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, SANDBOX_USER.pw_uid, -1, follow_symlinks=False)

    def sandbox(self, *argv, **settings):
        return sandboxed(self.config, Sandbox(**settings), Job(argv, self.folder))

    async def run(self, *argv, **settings):
        async with self.sandbox(*argv, **settings) as wrapped:
            return await finished(wrapped.argv)

    async def shell(self, script, **settings):
        done = await self.run("sh", "-c", script, **settings)
        return done.stdout.splitlines()

    async def succeeding(self, *commands, **settings):
        """Those of the shell commands that work in the sandbox."""
        script = "".join(f"({command}) >/dev/null 2>&1 && echo {n}\n" for n, command in enumerate(commands))
        *numbers, last = await self.shell(f"{script}echo end", **settings)
        assert last == "end"
        return [commands[int(number)] for number in numbers]


async def finished(argv, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    return await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True, timeout=120, **options)
