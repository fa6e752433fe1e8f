"""`capgate store migrate`, and what a restore from backup does."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from authz.store import move, schema
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.reasons import Reason
from tests.authz.sample import DRAFT, HANDBOOK
from tests.faults.cluster import fault_in_log, running_cluster
from tests.faults.processes import Process
from tests.support.postgres import postgres_program, sql

VERSION = len(schema.MIGRATIONS)


async def run(folder, *arguments, status=0, plant=None):
    """All that the command printed."""
    (folder / "command.log").unlink(missing_ok=True)
    process = Process(folder, "command", *arguments, plant=plant).spawn()
    ended, output = await process.wait(), process.log.read_text()
    assert ended == status and "Traceback" not in output, output
    return output


async def migrate(folder, *arguments, **options):
    return await run(folder, "store", "migrate", *arguments, **options)


def in_file(folder, statement):
    with closing(sqlite3.connect(folder / "authz.db")) as database, database:
        return database.execute(statement).fetchall()


def use_store(folder, store):
    (folder / "capgate.yaml").write_text(f"version: 1\nstore: {json.dumps(store)}\n")


async def reason(authz, token, *call):
    return (await authz.check(token, *call)).reason


@pytest.fixture
async def embedded():
    async with running_cluster() as cluster:
        cluster.token = await cluster.authz.mint("refunds")
        assert await reason(cluster.authz, cluster.token, "billing/refund", {"amount": 400}) is Reason.ALLOWED
        yield cluster


async def test_invariant_once_a_move_loses_nothing_and_leaves_one_store_to_spend_from(embedded, postgres):
    authz, folder, url = embedded.authz, embedded.folder, postgres.new_database()
    support, revoked = await authz.mint(), await authz.mint(sid="s-revoked")
    awkward = ("desk/edit_draft", {"path": "drafts/a", "content": "tab\t, \\N, NUL\0, line\n and 🙂"})
    for call in (DRAFT, awkward):
        await authz.approve((await authz.check(support, *call)).approval)
    assert await reason(authz, support, *DRAFT) is Reason.APPROVED
    await authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value="s-revoked"))
    checkpoint = (await authz.operator.GetCheckpoint(pb.GetCheckpointRequest())).heads

    report = json.loads(await migrate(folder, "--to", url, "--json"))
    for table, count in report["rows"].items():
        original = in_file(folder, f"SELECT * FROM {'moved_epochs' if table == 'epochs' else table}")
        assert set(sql(url, f"SELECT * FROM {table}")) == set(original) and len(original) == count
        assert count > 0 or table in ("announcements", "write_trials")
    assert {name for (name,) in sql(url, "SELECT relname FROM pg_stat_user_tables")} == {
        *report["rows"],
        "schema_versions",
    }

    assert await reason(authz, support, *awkward) is Reason.UNAVAILABLE, "a process that had the file open"
    assert "Set `store:`" in await run(folder, "serve", "authz", "--listen", "unix:new.sock", status=2)
    assert "a second copy" in await migrate(folder, "--to", postgres.new_database(), status=1)

    await embedded.replicas[0].kill()
    use_store(folder, url)
    await embedded.replicas[0].start()
    authz = embedded.connect()
    assert await fault_in_log(authz, checkpoint) == ""
    assert await reason(authz, support, *awkward) is Reason.APPROVED
    assert await reason(authz, support, *DRAFT) is Reason.APPROVAL_REQUIRED
    assert await reason(authz, revoked, *HANDBOOK) is Reason.REVOKED
    assert await reason(authz, embedded.token, "billing/refund", {"amount": 101}) is Reason.BUDGET_EXHAUSTED
    assert await fault_in_log(authz, checkpoint) == ""


def die_before_the_copy_commits():
    write = move.PostgresStore.write

    @contextmanager
    def write_and_die(store):
        with write(store) as transaction:
            yield transaction
            if transaction.rows("SELECT 1 FROM audit"):
                os.kill(os.getpid(), signal.SIGKILL)

    move.PostgresStore.write = write_and_die


def die_before_the_seal_is_final():
    put_seal = move.put_seal
    move.put_seal = lambda tx, seal: os.kill(os.getpid(), signal.SIGKILL) if seal.final else put_seal(tx, seal)


@pytest.mark.parametrize("plant", [die_before_the_copy_commits, die_before_the_seal_is_final])
async def test_a_move_that_was_cut_short_is_finished_by_running_it_again(embedded, postgres, plant):
    folder, url = embedded.folder, postgres.new_database()
    await migrate(folder, "--to", url, plant=plant, status=-signal.SIGKILL)
    assert "again to finish" in await migrate(folder, status=2)
    assert "a second copy" in await migrate(folder, "--to", postgres.new_database(), status=1)
    assert "records verify" in await migrate(folder, "--to", url)
    assert set(sql(url, "SELECT * FROM audit")) == set(in_file(folder, "SELECT * FROM audit"))


async def test_a_move_that_is_refused_changes_nothing(embedded, postgres):
    folder, empty, used = embedded.folder, postgres.new_database(), postgres.new_database()
    async with running_cluster(used):
        before = sql(used, "SELECT * FROM audit")
    for to, status, advice in [
        (used, 1, "Name an empty one"),
        (postgres.url("absent"), 1, "cannot be reached"),
        ("postgresql://me:hunter2@localhost/x", 2, "Other users can see arguments"),
        ("${NOT_SET}", 2, "is not set"),
        ("other.db", 2, "takes a URL"),
    ]:
        output = await migrate(folder, "--to", to, status=status)
        assert advice in output and "hunter2" not in output
    in_file(folder, "UPDATE audit SET body = replace(body, '400', '4')")
    assert "the log does not verify" in await migrate(folder, "--to", empty, status=1)

    assert sql(empty, "SELECT * FROM audit") == [] and sql(used, "SELECT * FROM audit") == before
    assert await reason(embedded.authz, embedded.token, "billing/refund", {"amount": 100}) is Reason.ALLOWED


def as_the_next_release():
    schema.MIGRATIONS.append(Path("next.sql"))


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
async def test_a_schema_is_upgraded_whole_and_then_refused_by_the_older_release(tmp_path, postgres, engine):
    url = postgres.new_database() if engine == "postgres" else "sqlite:authz.db"
    query = (lambda text: sql(url, text)) if engine == "postgres" else (lambda text: in_file(tmp_path, text))
    use_store(tmp_path, url)
    assert json.loads(await migrate(tmp_path, "--json")) == {"schema": VERSION}
    serve = ("serve", "authz", "--listen", "unix:authz.sock")

    (tmp_path / "next.sql").write_text("CREATE TABLE added (n INTEGER); INSERT INTO absent VALUES (1);")
    await migrate(tmp_path, plant=as_the_next_release, status=1)
    assert query("SELECT max(version) FROM schema_versions") == [(VERSION,)]
    (tmp_path / "next.sql").write_text("CREATE TABLE added (n INTEGER); INSERT INTO added VALUES (7);")
    if engine == "postgres":
        assert "capgate store migrate" in await run(tmp_path, *serve, plant=as_the_next_release, status=2)
    assert f"version {VERSION + 1}" in await migrate(tmp_path, plant=as_the_next_release)

    files = {path: path.read_bytes() for path in tmp_path.glob("authz.db")}
    for command in (("store", "migrate"), serve):
        assert "left untouched" in await run(tmp_path, *command, status=2)
    assert query("SELECT n, (SELECT max(version) FROM schema_versions) FROM added") == [(7, VERSION + 1)]
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize(
    ("store", "advice"),
    [
        ("${EMPTY}", "Write sqlite:PATH"),
        ("mysql://localhost/x", "Write sqlite:PATH"),
        ("postgresql://me:hun%ter2@localhost/x", "malformed"),
        ("postgresql://me:hun@ter2@localhost/x", "malformed"),
        ("postgresql://me:ter2/hun@localhost/x", "malformed"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(tmp_path, store, advice):
    (tmp_path / ".env").write_text("EMPTY=\n")
    (tmp_path / "capgate.yaml").write_text(f"version: 1\nenv_file: .env\nstore: {json.dumps(store)}\n")
    output = await migrate(tmp_path, status=2)
    assert advice in output and "ter2" not in output


async def test_a_restore_brings_back_what_was_spent_and_revoked_until_the_issuer_is_revoked(postgres):
    url, restored = postgres.new_database(), postgres.new_database()
    async with running_cluster(url) as cluster:
        authz, [replica] = cluster.authz, cluster.replicas
        token = await authz.mint(sid="s-1")
        approval = (await authz.approve((await authz.check(token, *DRAFT)).approval)).id
        backup = subprocess.check_output([postgres_program("pg_dump"), "--format=custom", url])
        assert await reason(authz, token, *DRAFT) is Reason.APPROVED
        await authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value="s-1"))
        await replica.stop()
        checkpoint = [pb.ChainHead(**head) for head in replica.events("checkpoint")[-1]["heads"]]

        subprocess.run([postgres_program("pg_restore"), "--dbname", restored], input=backup, check=True)
        use_store(cluster.folder, restored)
        await replica.start()
        authz = cluster.connect()
        assert await fault_in_log(authz) == ""
        assert "was cut off" in await fault_in_log(authz, checkpoint)
        assert await reason(authz, token, *HANDBOOK) is Reason.ALLOWED

        revoked = await authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_ISSUER, value="capgate"))
        assert revoked.voided_approvals == [approval]
        assert await reason(authz, token, *DRAFT) is Reason.REVOKED
