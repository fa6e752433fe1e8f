"""A store or a desk that is deleted, replaced or emptied never lets a call through."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import capgate
from authz.store.sqlite import SqliteStore
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable
from tests.faults.desk import desk_rows
from tests.support.cli import capgate as run
from tests.support.cli import capgate_json
from tool_server.desk.database import Database

CONFIG = """\
version: 1
servers:
  desk: {builtin: desk, database: desk.db}
profiles:
  agent: {tools: {desk/add_ticket_note: {}}}
"""


def session(folder):
    (folder / "capgate.yaml").write_text(CONFIG)
    return capgate.session(config=folder / "capgate.yaml", profile="agent", principal="alice")


async def add_note(live, note):
    return (await live.call_tool("add_ticket_note", {"ticket_id": "T-100", "note": note})).reason


def notes(folder):
    return [note for (note,) in desk_rows(folder, "SELECT note FROM notes")]


def delete(database):
    database.unlink()


def delete_log(database):
    Path(f"{database}-wal").unlink()


def delete_log_and_index(database):
    for file in database.parent.glob(f"{database.name}-[ws]*"):
        file.unlink()


def delete_by_pattern(database):
    for file in database.parent.glob(f"{database.name}*"):
        file.unlink()


def delete_folder(database):
    shutil.rmtree(database.parent)


def replace(database):
    Path(shutil.copy(database, database.with_name("copy"))).replace(database)


def empty(database):
    database.write_bytes(b"")


@pytest.mark.parametrize("damage", [delete, delete_folder])
async def test_calls_are_denied_once_the_store_is_deleted(tmp_path, damage, capfd):
    async with session(tmp_path) as live:
        assert await add_note(live, "before") == "allowed"
        damage(tmp_path / ".capgate/authz.db")
        run(tmp_path, "revoke", "--principal", "alice", "--block", status=None)
        assert await add_note(live, "after") == "unavailable"
    assert notes(tmp_path) == ["before"]
    assert "authz.db was deleted" in (log := capfd.readouterr().err) or "authz.db was replaced" in log


@pytest.mark.parametrize("damage", [delete, delete_log, delete_log_and_index, delete_by_pattern, replace, empty])
def test_an_open_store_serves_no_one_once_its_files_have_changed(tmp_path, damage):
    with closing(SqliteStore(path := tmp_path / "authz.db", True)) as store:
        damage(path)
        for transaction in (store.read, store.write):
            with pytest.raises(Unavailable, match="while it was in use"), transaction():
                pass
        with pytest.raises((Unavailable, ConfigError), match=r"while it was in use|emptied"):
            SqliteStore(path, True)


async def test_an_emptied_store_is_refused_until_it_is_reset_on_purpose(tmp_path):
    async with session(tmp_path):
        pass
    run(tmp_path, "revoke", "--principal", "alice", "--block")
    empty(tmp_path / ".capgate/authz.db")
    with pytest.raises(ConfigError, match=r"emptied.*capgate store reset"):
        async with session(tmp_path) as live:
            await add_note(live, "while blocked")
    assert "--yes" in run(tmp_path, "store", "reset", status=1).stderr
    assert Path(capgate_json(tmp_path, "store", "reset", "--yes")["old_store"], "authz.db").exists()
    async with session(tmp_path) as live:
        assert "is in use" in run(tmp_path, "store", "reset", "--yes", status=None).stderr
        await add_note(live, "afresh")
    assert notes(tmp_path) == ["afresh"]


@pytest.mark.parametrize("damage", [delete, delete_by_pattern, empty])
def test_a_lost_store_is_not_made_anew(tmp_path, damage):
    SqliteStore(path := tmp_path / "authz.db", True).close()
    damage(path)
    with pytest.raises(ConfigError, match="capgate store reset"):
        SqliteStore(path, True)
    assert not path.exists() or path.read_bytes() == b""


def test_a_backup_can_take_the_place_of_a_store_that_is_closed(tmp_path):
    with closing(SqliteStore(path := tmp_path / "authz.db", True)) as store, store.write() as tx:
        tx.insert("memory", [("scope", "name", "kept")])
    replace(path)
    with closing(SqliteStore(path, True)) as store, store.read() as tx:
        assert tx.rows("SELECT value FROM memory") == [("kept",)]


def test_no_write_begins_until_the_commit_of_another_has_returned(tmp_path):
    """SQLite checkpoints within COMMIT, after releasing its own lock. An early COMMIT holds that moment open."""
    path = tmp_path / "authz.db"
    with closing(SqliteStore(path, True)) as first, closing(SqliteStore(path, True)) as second, first.write() as tx:
        tx.run("COMMIT")
        assert not second.is_ready_to_write()
        tx.run("BEGIN")


def test_a_store_that_another_program_has_locked_is_not_ready_until_a_write_gets_through(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STORE_WAIT_SECONDS", 0.01)
    with closing(SqliteStore(path := tmp_path / "authz.db", True)) as store:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable, match="Another process holds"), store.write() as tx:
                tx.insert("memory", [("scope", "name", "refused")])
            assert not store.is_ready_to_write()
        with store.write() as tx:
            assert tx.rows("SELECT * FROM memory") == []
        assert store.is_ready_to_write()


def test_several_processes_may_create_one_store_at_once(tmp_path):
    script = """if True:
        import pathlib, sys
        from authz.store.sqlite import SqliteStore
        print(flush=True), sys.stdin.read()
        store = SqliteStore(pathlib.Path("authz.db"), True)
        with store.write() as tx:
            tx.insert("memory", [("scope", sys.argv[1], "")])
        store.close()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    starts = [subprocess.Popen([sys.executable, "-c", script, str(n)], cwd=tmp_path, **pipes) for n in range(4)]
    for start in starts:
        with start.stdout:
            start.stdout.readline()
    for start in starts:
        start.stdin.close()
    assert [start.wait() for start in starts] == [0] * 4
    with closing(sqlite3.connect(tmp_path / "authz.db")) as database:
        assert database.execute("SELECT count(*) FROM memory").fetchone() == (4,)


async def test_a_desk_has_its_tables_when_the_session_begins_and_takes_no_write_once_it_is_deleted(tmp_path, caplog):
    async with session(tmp_path) as live:
        assert (tmp_path / "desk.db").exists()
        delete_by_pattern(tmp_path / "desk.db")
        assert await add_note(live, "into the void") == "unavailable"
    assert "desk.db was deleted" in caplog.text
    async with session(tmp_path):
        assert notes(tmp_path) == []


def test_an_emptied_desk_is_refused(tmp_path):
    Database(path := tmp_path / "desk.db").close()
    empty(path)
    with pytest.raises(ConfigError, match=r"emptied.*delete it"):
        Database(path)
