"""A real, throw-away PostgreSQL, which listens only on a socket in a private folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.support.programs import missing

USER = "capgate"


def postgres_program(name):
    """Debian keeps the server's programs off PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (installed[-1] if installed else missing("PostgreSQL (Debian: postgresql)"))
    return Path(initdb).resolve().with_name(name)


class Postgres:
    def __init__(self, folder, fsync):
        self.folder = folder
        self._options = ["-k", folder, "-h", "", "-c", f"fsync={'on' if fsync else 'off'}", "-c", "max_connections=200"]
        self._process = None
        self._numbers = itertools.count(1)
        self._as_owner = {"cwd": folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self._as_owner["user"] = "nobody"
        options = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", f"--username={USER}"]
        initdb = [postgres_program("initdb"), *options, "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_owner)

    def url(self, database):
        return f"postgresql://{USER}@/{database}?host={quote(str(self.folder), safe='')}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Returns once it takes connections."""
        log = self.folder / "log"
        with log.open("ab") as output:
            command = [postgres_program("postgres"), "-D", "data", *self._options]
            self._process = subprocess.Popen(command, stdout=output, stderr=output, **self._as_owner)
        while True:
            try:
                sql(self.url("postgres"), "SELECT 1")
                return
            except psycopg.OperationalError:
                assert self._process.poll() is None, log.read_text()
                time.sleep(0.02)

    def stop(self, crash=False):
        """After a crash, the next start recovers from the write-ahead log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()


def sql(url, statement, *parameters):
    """Runs one statement on a connection of its own, and gives its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def running_postgres(fsync=False):
    """Without `fsync`, a commit still survives a crash of PostgreSQL, but not one of the machine."""
    with tempfile.TemporaryDirectory(prefix="capgate-pg-") as folder:
        postgres = Postgres(Path(folder), fsync)
        try:
            postgres.start()
            yield postgres
        finally:
            postgres.stop(crash=True)
