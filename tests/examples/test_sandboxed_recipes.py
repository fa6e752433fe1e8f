"""What the recipes' policy cases cannot show, against the unmodified servers."""

import sqlite3
from contextlib import closing

import pytest

import capgate
from capgate.setup.examples import example
from tests.examples.support import changed_pins, make_repository, path_with_servers, snapshot
from tests.support.programs import node_package, program


@pytest.fixture
def config(tmp_path, monkeypatch):
    program("bwrap")
    monkeypatch.setenv("PATH", path_with_servers())
    return tmp_path / "capgate.yaml"


def test_the_browser_starts_in_its_sandbox_with_the_pinned_tools(config):
    program("chromium")
    example("browser").write(config)
    assert changed_pins(config.parent) == []


def test_the_shell_starts_in_its_sandbox_with_the_pinned_tool(config):
    node_package("mcp-server-commands")
    example("shell").write(config)
    make_repository(config.parent / "project")
    (config.parent / "project").chmod(0o777)  # When root starts it, the sandbox runs as nobody.
    assert changed_pins(config.parent) == []


def test_the_github_server_offers_the_pinned_tools(config, monkeypatch):
    node_package("@modelcontextprotocol/server-github")
    monkeypatch.setenv("GITHUB_TOKEN", "unused")  # The server asks GitHub nothing until a tool is called.
    example("github").write(config)
    assert changed_pins(config.parent) == []


async def test_the_database_stays_unchanged_even_if_writing_is_granted(config):
    example("database").write(config)
    data = config.parent / "data"
    with closing(sqlite3.connect(data / "shop.db")) as database:
        database.executescript((data / "shop.sql").read_text())
    # With these permissions, only the mount can stop a write.
    data.chmod(0o777)
    (data / "shop.db").chmod(0o666)
    before = snapshot(data)
    config.write_text(config.read_text() + "      db/write_query: {}\n")
    assert changed_pins(config.parent) == []

    async with capgate.session(profile="analyst", config=config) as session:
        written = await session.call_tool("write_query", {"query": "DELETE FROM orders"})
        read = await session.call_tool("read_query", {"query": "SELECT sum(cents) FROM orders"})
    assert written.effect == "allow"
    assert "readonly database" in written.text
    assert "10200" in read.text
    assert snapshot(data) == before
