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
        for path in ("public/handbook.txt", "drafts/reply.txt", "private/plan.txt"):
            seen = await session.call_tool("read_document", {"path": path})
        print(session.id, seen.id)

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
    return folder, *subprocess.check_output([sys.executable, "-c", A_DAYS_WORK], cwd=folder, text=True).split()


@pytest.fixture
def at_desk(reader, used_desk):
    """A reader in the example `desk`, after one session. The manual's sample ids stand for that and for its denial."""
    folder, session, denial = used_desk
    reader.folder = shutil.copytree(folder, reader.home / "desk")
    reader.stand_ins |= {"s-7153c187bc4e9bc0bbb8565b": session, "d-1a2abe907219e56b5f6cc6e29e2ed": denial}
    return reader


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Takes the steps after the last one that a test names, so that a command added to a page runs too."""
    result = yield
    if reader := item.funcargs.get("reader"):
        reader.finish()
    return result
