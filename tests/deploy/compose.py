"""deploy/compose.yaml as plain processes. Each gets only its own mounts and variables, as in its container.

Commands and config files are used as they are. Only what a container engine supplies is stood in for: the root folder,
the names and ports of the network, and PostgreSQL.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from tests.support.programs import ROOT, free_port, program

DEPLOY = ROOT / "deploy"
WORKING_FOLDER = re.findall(r"^WORKDIR /(.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[-1]


def compose_config(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "POSTGRES_PASSWORD": "unused"} | variables
    return json.loads(subprocess.check_output(command, cwd=DEPLOY, env=environment))


class Compose:
    def __init__(self, folder, store, **variables):
        self.services = compose_config(**variables)["services"]
        self.running = {}
        self._folder = folder
        self._store = store
        self._ports = defaultdict(free_port)
        self._hosts = {
            host: name
            for name, service in self.services.items()
            for network in service.get("networks", {}).values()
            for host in (name, *(network or {}).get("aliases", ()))
        }

    def volume(self, name):
        (path := self._folder / "volumes" / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    def address(self, name, port):
        return f"127.0.0.1:{self._ports[name, str(port)]}"

    def run(self, name, *command, status=0):
        """Like `docker compose run`. Gives its output."""
        process = self._spawn(name, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        output, errors = process.communicate()
        assert process.returncode == status, output + errors
        return output

    def start(self, name):
        with self._log(name).open("a") as log:
            self.running[name] = self._spawn(name, stdout=log, stderr=log)

    def is_healthy(self, name):
        assert self.running[name].poll() is None, self._log(name).read_text()
        check = self.services[name]["healthcheck"]["test"][1:]
        return '"listening"' in self._log(name).read_text() and self._spawn(name, check).wait() == 0

    def stop(self, name):
        self.running[name].terminate()
        assert self.running[name].wait() == 0, self._log(name).read_text()
        assert all(json.loads(line)["level"] != "error" for line in self._log(name).read_text().splitlines())

    def close(self):
        for process in self.running.values():
            process.kill()
            process.wait()

    def _log(self, name):
        return self._folder / f"{name}.log"

    def _spawn(self, name, command=(), **options):
        service, root = self.services[name], self._root_of(name)
        environment = {key: self._local(name, value) for key, value in service.get("environment", {}).items()}
        environment["PATH"] = os.pathsep.join(map(str, (Path(sys.executable).parent, DEPLOY, os.defpath)))
        words = command or service["command"]
        if words[0] == "make-certs.sh":  # The one command that names a folder and hosts.
            words = [self._local(name, word) for word in words]
        folder = root / WORKING_FOLDER
        return subprocess.Popen(words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, **options)

    def _root_of(self, name):
        root = self._folder / "containers" / name
        for mount in sorted(self.services[name]["volumes"], key=lambda mount: mount["target"]):
            target = root / mount["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists() and mount["type"] == "bind":
                shutil.copy(mount["source"], target)
            elif not target.exists():
                target.symlink_to(self.volume(mount["source"]))
        (root / WORKING_FOLDER).mkdir(parents=True, exist_ok=True)
        return root

    def _local(self, name, value):
        def address(match):
            host = name if match[1] == "0.0.0.0" else self._hosts[match[1]]
            assert self.services[name]["networks"].keys() & self.services[host]["networks"].keys(), "no route"
            return f"127.0.0.1:{self._ports[host, match[2]]}"

        if value.startswith("postgresql://"):
            return self._store
        if value.startswith("http://127.0.0.1"):
            return value  # The test's own provider, which is outside Compose.
        if value.startswith("/"):
            return f"{self._root_of(name)}{value}"
        return "127.0.0.1" if value in self._hosts else re.sub(r"([\w.-]+):(\d+)", address, value)
