import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from tests.manual.exceptions import steps_to_run
from tests.manual.reader import Reader
from tests.support.cli import capgate

A_DAYS_WORK = """
import asyncio, capgate

async def main():
    async with capgate.session(profile="support", principal="alice", tickets=["T-100"]) as session:
        await session.call_tool("read_ticket", {"ticket_id": "T-100"})
        await session.call_tool("read_document", {"path": "private/plan.txt"})

asyncio.run(main())
"""


@pytest.fixture
def reader(page, tmp_path_factory):
    with closing(Reader(steps_to_run(page), tmp_path_factory.mktemp("home"))) as reader:
        yield reader


@pytest.fixture(scope="session")
def used_desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    capgate(folder, "init", "--example", "desk")
    subprocess.run([sys.executable, "-c", A_DAYS_WORK], cwd=folder, check=True)
    return folder


@pytest.fixture
def at_desk(reader, used_desk):
    """A reader in the example `desk`, after one session."""
    reader.folder = shutil.copytree(used_desk, reader.home / "desk")
    return reader


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Takes the steps after the last one that a test names, so that a command added to a page runs too."""
    result = yield
    if reader := item.funcargs.get("reader"):
        reader.finish()
    return result
