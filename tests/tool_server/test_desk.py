import asyncio
import sqlite3
from contextlib import closing

import pytest

from authz.client import Decision
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Effect, Reason
from tests.tool_server.harness import DESK, DESK_GRANTS, decision, desk_rows, reason, text, write_config
from tool_server.desk.database import Database
from tool_server.desk.source import Desk
from tool_server.settings import server_settings

NOTE = {"ticket_id": "T-100", "note": "Sent again."}


@pytest.fixture
async def desk(tmp_path):
    config = write_config(tmp_path, DESK, {})
    source = Desk(config, server_settings(config)["desk"])
    yield source
    await source.close()


async def prepare(desk, tool, **arguments):
    return await desk.prepare((await desk.definitions())[tool], arguments)


def allowed(id):
    return Decision(id, Effect.ALLOW, Reason.ALLOWED)


async def test_reading_and_writing(make_site):
    site = await make_site(DESK, DESK_GRANTS)
    async with site.session() as session:
        assert "Support handbook" in text(await session.call_tool("read_document", {"path": "public/handbook.txt"}))
        await session.call_tool("edit_draft", {"path": "drafts/reply.txt", "content": "New\0text"})
        draft = await session.call_tool("read_document", {"path": "drafts/reply.txt"})
        assert draft["structuredContent"] == {"path": "drafts/reply.txt", "version": 2, "content": "New\0text"}
        await session.call_tool("add_ticket_note", NOTE)
        ticket = await session.call_tool("read_ticket", {"ticket_id": "T-100"})
        assert ticket["structuredContent"]["notes"] == ["Sent again."]
        for path in ("public/handbook.txt", "drafts/../public/handbook.txt", "drafts"):
            assert "Only a document under drafts/" in text(
                await session.call_tool("edit_draft", {"path": path, "content": ""})
            )
    assert [record["outcome"] for record in await site.audit(session)] == ["done"] * 5 + ["failed"] * 3
    assert desk_rows(site.folder, "SELECT count(*), sum(version) FROM documents") == [(4, 5)]


async def test_a_denial_tells_nothing_of_what_exists(make_site):
    grants = DESK_GRANTS | {"desk/read_ticket": {"when": 'resource.department == "support"'}}
    site = await make_site(DESK, grants)
    async with site.session() as session:
        for tool, name, real, invented in [
            ("read_document", "path", "private/customer-secrets.txt", "private/nothing.txt"),
            ("read_ticket", "ticket_id", "T-200", "T-999"),
        ]:
            one, other = [await session.call_tool(tool, {name: value}) for value in (real, invented)]
            assert decision(one)["effect"] == "deny"
            assert (reason(one), text(one).replace(real, invented)) == (reason(other), text(other))


async def test_an_outcome_that_a_crash_left_unsent_is_sent_after_the_restart(make_site, desk):
    site = await make_site(DESK, DESK_GRANTS)
    async with site.session() as crashed:
        decided = await site.authz.check(crashed.tokens.token, "desk/add_ticket_note", NOTE, {"department": "support"})
    await (await prepare(desk, "add_ticket_note", **NOTE)).run(decided, None)
    assert (await site.audit(crashed))[0]["outcome"] != "done"
    async with site.session():
        pass
    assert (await site.audit(crashed))[0]["outcome"] == "done"
    assert await desk.unreported() == {}


async def test_invariant_once_one_decision_writes_once(desk, tmp_path):
    prepared = await prepare(desk, "add_ticket_note", **NOTE)
    runs = await asyncio.gather(*(prepared.run(allowed("d-1"), None) for _ in range(5)))
    assert [run.result for run in runs] == [runs[0].result] * 5
    assert desk_rows(tmp_path, "SELECT note FROM notes") == [("Sent again.",)]


async def test_a_write_is_for_the_version_that_was_checked(desk, tmp_path):
    first, second = [await prepare(desk, "edit_draft", path="drafts/reply.txt", content=word) for word in ("a", "b")]
    assert (await first.run(allowed("d-1"), None)).outcome == "done"
    assert (await second.run(allowed("d-2"), None)).outcome == "not_run"
    assert desk_rows(tmp_path, "SELECT content FROM documents WHERE path = 'drafts/reply.txt'") == [("a",)]


async def test_a_write_and_its_record_are_one_transaction(desk, tmp_path):
    prepared = await prepare(desk, "add_ticket_note", **NOTE)
    desk_rows(tmp_path, "CREATE TRIGGER full BEFORE INSERT ON decisions BEGIN SELECT raise(FAIL, 'disk full'); END")
    assert (await prepared.run(allowed("d-1"), None)).outcome == "not_run"
    assert desk_rows(tmp_path, "SELECT * FROM notes") == []


async def test_the_desk_itself_exports_nothing_that_was_merely_allowed(desk, tmp_path):
    prepared = await prepare(desk, "request_export", path="public/handbook.txt", destination="a@partner.example")
    assert (await prepared.run(allowed("d-1"), None)).result["isError"]
    assert desk_rows(tmp_path, "SELECT * FROM outbox") == []


async def test_granting_an_export_without_a_deferred_approval_is_a_config_error(make_site):
    with pytest.raises(ConfigError, match="deferred"):
        await make_site(DESK, {"desk/request_export": {"approval": "required"}})


async def test_several_may_create_one_desk_at_once(tmp_path):
    opened = await asyncio.gather(*(asyncio.to_thread(Database, tmp_path / "desk.db") for _ in range(6)))
    assert {database.reader.execute("SELECT count(*) FROM tickets").fetchone()[0] for database in opened} == {3}
    for database in opened:
        database.close()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE mine (a)", "not a desk"),
        ("CREATE TABLE t (a); PRAGMA application_id = 0x4347444B; PRAGMA user_version = 99", "newer release"),
    ],
)
def test_a_foreign_or_newer_database_is_refused_untouched(tmp_path, script, message):
    path = tmp_path / "desk.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=message):
        Database(path)
    assert path.read_bytes() == before
