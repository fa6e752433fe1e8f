import asyncio
import csv
import hashlib
import io
import json
import shutil
import signal
import sqlite3
import time
from asyncio.subprocess import PIPE
from contextlib import closing
from types import SimpleNamespace

import pytest

from authz.audit.chain import Head, link, seal_after
from authz.formats.times import format_time, instant
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError
from capgate.operator.checkpoints import read_heads
from capgate.operator.export import csv_rows, json_lines
from capgate.operator.records import entry_of
from tests.operator.service import PINS, POLICY, running_service
from tests.support.authz import running_authz
from tests.support.cli import FORKED_CAPGATE, capgate, capgate_json

pytestmark = pytest.mark.usefixtures("anyio_backend")

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1+1", " =1+1", "\uff1d1+1", "x;=1+1", "x\n=1+1"]
HEAD = {"chain": 0, "seq": 7, "hash": "ab" * 32}
CHECKPOINT = {"event": "checkpoint", "version": 1, "heads": [HEAD]}


@pytest.fixture(scope="module")
async def original(tmp_path_factory):
    """An embedded store with 150 calls of alice's, then two of bob's, and a checkpoint of it."""
    folder = tmp_path_factory.mktemp("log")
    (folder / "capgate.yaml").write_text(json.dumps({"version": 1} | POLICY))
    async with running_authz(folder / "capgate.yaml", PINS) as authz:
        alice, bob = await authz.mint(), await authz.mint(sub="=bob", tickets=["T-2"])
        await asyncio.gather(*(authz.check(alice, "notes/read", {"text": f"call {n}"}) for n in range(150)))
        await asyncio.sleep(0.002)  # Times are typed to the millisecond.
        between = format_time(time.time())
        await authz.check(bob, "notes/read", {"text": "é\u202e"})
        await authz.check(bob, "notes/none", {})
    capgate(folder, "audit", "checkpoint", "--output", "checkpoint.json")
    return SimpleNamespace(folder=folder, between=between)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "copy")


def edit(store):
    store.execute("UPDATE audit SET body = replace(body, 'call', 'cell') WHERE position = 20")


def delete(store):
    store.execute("DELETE FROM audit WHERE position = 20")


def reorder(store):
    for old, new in ((20, -1), (21, 20), (-1, 21)):
        store.execute("UPDATE audit SET position = ? WHERE position = ?", (new, old))


def rewrite(store):
    edit(store)
    at = Head(0, 0, "")
    for position, body in store.execute("SELECT position, body FROM audit ORDER BY position").fetchall():
        hash = link(at.hash, 0, position, body.encode())
        at = Head(0, position, hash, seal_after(at, hash, body.encode()))
        store.execute("UPDATE audit SET hash = ?, seal = ? WHERE position = ?", (at.hash, at.seal, position))
    store.execute("UPDATE audit_chains SET hash = ?, seal = ? WHERE chain = 0", (at.hash, at.seal))


def cut_off(store):
    store.execute("DELETE FROM audit WHERE position > 20")
    last = "SELECT position, hash, seal FROM audit WHERE position = 20"
    store.execute(f"UPDATE audit_chains SET (seq, hash, seal) = ({last}) WHERE chain = 0")


def tamper(folder, change):
    with closing(sqlite3.connect(folder / ".capgate" / "authz.db")) as store, store:
        change(store)


@pytest.mark.parametrize(
    ("change", "fault"),
    [(edit, "0:20 was edited"), (delete, "0:20 was deleted"), (reorder, "0:20 was edited or reordered")],
)
def test_verify_names_the_first_damaged_record(copy, change, fault):
    tamper(copy, change)

    report = capgate_json(copy, "audit", "verify", status=1)

    assert not report["ok"]
    assert fault in report["fault"]


@pytest.mark.parametrize(("change", "fault"), [(rewrite, "was rewritten"), (cut_off, "was cut off after record 0:20")])
def test_only_a_checkpoint_catches_a_consistent_forgery(copy, change, fault):
    tamper(copy, change)

    assert "internal consistency only" in capgate(copy, "audit", "verify").stdout
    assert fault in capgate(copy, "audit", "verify", "--checkpoint", "checkpoint.json", status=1).stderr


def test_after_a_restore_the_lost_records_are_named_even_once_the_log_has_grown_again(original, copy):
    tamper(copy, cut_off)
    [head] = read_heads(copy / "checkpoint.json")
    verify = ("audit", "verify", "--checkpoint", "checkpoint.json")
    assert f"records 0:21 to 0:{head.seq} are lost" in capgate(copy, *verify, status=1).stderr

    # Now the checkpoint is of a record in whose place another has been written.
    with closing(sqlite3.connect(original.folder / ".capgate" / "authz.db")) as store:
        heads = store.execute("SELECT 0, position, hash FROM audit WHERE position IN (20, 21)").fetchall()
    lines = [json.dumps(CHECKPOINT | {"heads": [dict(zip(HEAD, each, strict=True))]}) for each in heads]
    (copy / "checkpoint.json").write_text("\n".join(lines))
    capgate(copy, "revoke", "--issuer", "capgate")
    assert "records 0:21 to 0:21, some or all are lost" in capgate(copy, *verify, status=1).stderr


def test_erase_asks_first_and_leaves_nothing_in_the_file(copy):
    erase = ("audit", "erase", "--principal", "alice")
    assert "--yes" in capgate(copy, *erase, status=1).stderr
    assert "no session" in capgate(copy, "audit", "erase", "--principal", "Alice", "--yes", status=1).stderr

    assert capgate_json(copy, *erase, "--yes")["erased"] > 150

    assert not any(b"call 1" in file.read_bytes() for file in (copy / ".capgate").glob("authz.db*"))
    assert capgate_json(copy, "audit", "verify", "--checkpoint", "checkpoint.json")["ok"]
    assert len(capgate(copy, "audit", "list").stdout.splitlines()) == 153
    previous = {"hash": "", "seal": ""}
    for line in capgate(copy, "audit", "export").stdout.splitlines():
        record, (kept, mark, rest) = json.loads(line), line.partition(',"body":')[2][:-1].partition(',"salt":"')
        body = f'{kept},"erased":"{hashlib.sha256((mark + rest).encode()).hexdigest()}"}}' if mark else kept
        sealed = f"{previous['seal']}\n{previous['hash']}\n{record['hash']}\n0:{record['seq']}\n{body}"
        assert record["seal"] == hashlib.sha256(sealed.encode()).hexdigest()
        previous = record


def test_a_pruned_log_still_verifies(original, copy):
    assert "--yes" in capgate(copy, "audit", "prune", "--before", original.between, status=1).stderr

    assert capgate_json(copy, "audit", "prune", "--before", original.between, "--yes")["removed"] > 150

    report = capgate_json(copy, "audit", "verify", "--checkpoint", "checkpoint.json")
    assert (report["ok"], report["records"], report["pruned_past_checkpoint"]) == (True, 4, [])


def test_list_is_one_json_array_across_pages(original):
    listed = capgate_json(original.folder, "audit", "list")

    assert len(listed) == 152
    last = {name: listed[-1][name] for name in ("principal", "tool", "arguments", "effect", "reason", "outcome")}
    assert last == {
        "principal": "=bob",
        "tool": "notes/none",
        "arguments": {},
        "effect": "deny",
        "reason": "tool_not_granted",
        "outcome": "not_run",
    }
    assert listed[-1]["time"] >= original.between >= listed[0]["time"]
    assert listed[0]["outcome"] == "unknown"


def test_list_filters_and_spells_out_what_an_agent_wrote(original):
    filters = ("--ticket", "T-2", "--effect", "allow", "--tool", "notes/read", "--since", original.between)

    _, row = capgate(original.folder, "audit", "list", *filters).stdout.splitlines()

    assert row.endswith('{"text": "é\\u202e"}')


def test_an_export_can_be_verified_without_capgate(original):
    previous = ""
    for line in capgate(original.folder, "audit", "export").stdout.splitlines():
        record, body = json.loads(line), line.partition(',"body":')[2][:-1]
        previous = hashlib.sha256(f"{previous}\n{record['chain']}:{record['seq']}\n{body}".encode()).hexdigest()
        assert record["hash"] == previous

    assert [head.hash for head in read_heads(original.folder / "checkpoint.json")] == [previous]


def test_csv_goes_to_a_new_file_only(copy):
    capgate(copy, "audit", "export", "--principal", "=bob", "--kind", "decision", "--output", "bob.csv")
    written = (copy / "bob.csv").read_text(encoding="utf-8-sig")

    rows = list(csv.DictReader(io.StringIO(written)))
    assert [(row["principal"], row["effect"]) for row in rows] == [("'=bob", "allow"), ("'=bob", "deny")]
    assert json.loads(rows[0]["arguments"]) == {"text": "é\u202e"}
    assert "exists" in capgate(copy, "audit", "export", "--output", "bob.csv", status=2).stderr
    assert (copy / "bob.csv").read_text(encoding="utf-8-sig") == written


@pytest.mark.parametrize("text", FORMULAS)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_of_a_csv_is_a_formula(text, delimiter):
    body = {"kind": "decision", "time": 1, "tool": text, "arguments": {"a": text}}

    written = csv_rows([pb.AuditRecord(body_json=json.dumps(body).encode())]).decode()

    (row,) = csv.reader(io.StringIO(written), delimiter=delimiter)
    assert not any(cell.strip().startswith(tuple("=+-@\uff1d")) for cell in row)
    assert json.loads(next(csv.reader(io.StringIO(written)))[6]) == {"a": text}


@pytest.mark.parametrize("body", [b"{cut", b"[]", b'{"kind": "decision", "time": "noon"}', b'\xff}\n{"forged": 1'])
def test_a_damaged_record_is_listed_and_exported_as_unreadable(body):
    record = pb.AuditRecord(seq=3, body_json=body)

    assert entry_of(record)["kind"] == json.loads(json_lines([record]))["body"]["kind"] == "unreadable"


async def test_follow_prints_each_new_decision(service):
    token = await service.authz.mint(sub="followed")
    before = await service.authz.check(token, "notes/read", {})
    command = (*FORKED_CAPGATE, "audit", "list", "--follow", "--json", "--principal", "followed")
    follower = await asyncio.create_subprocess_exec(*command, cwd=service.folder, stdout=PIPE)
    try:
        assert json.loads(await follower.stdout.readline())["id"] == before.id
        after = await service.authz.check(token, "notes/send", {})
        assert json.loads(await follower.stdout.readline())["id"] == after.id
    finally:
        follower.send_signal(signal.SIGINT)
        await follower.communicate()
    assert follower.returncode == 0


async def test_the_services_log_serves_as_a_checkpoint(tmp_path):
    async with running_service(tmp_path):
        pass  # It logs a last checkpoint as it stops.
    (tmp_path / "embedded.yaml").write_text("version: 1")

    report = capgate_json(tmp_path, "audit", "verify", "--checkpoint", "authz.log", "--config", "embedded.yaml")

    assert report["ok"]
    assert report["checkpoint_heads"] > 0


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(CHECKPOINT).encode("utf-16"),
        json.dumps(CHECKPOINT, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        f'starting\n{{"event": "listening"}}\nMar 01 host capgate[7]: {json.dumps(CHECKPOINT)}\n{{oops'.encode(),
    ],
    ids=["PowerShell", "indented", "journal"],
)
def test_a_checkpoint_is_read_as_it_was_saved(tmp_path, saved):
    (path := tmp_path / "checkpoint").write_bytes(saved)

    assert read_heads(path) == [pb.ChainHead(**HEAD)]


def test_every_checkpoint_in_a_file_counts(tmp_path):
    later = HEAD | {"seq": 9}
    (path := tmp_path / "log").write_text(f"{json.dumps(CHECKPOINT)}\n{json.dumps(CHECKPOINT | {'heads': [later]})}\n")

    assert [head.seq for head in read_heads(path)] == [7, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no checkpoint"),
        (json.dumps(CHECKPOINT | {"version": 2}), "Upgrade"),
        (json.dumps(CHECKPOINT | {"heads": [HEAD | {"seq": "7"}]}), "damaged"),
        (json.dumps(CHECKPOINT) + "\n" + json.dumps(CHECKPOINT)[:-9], ":2: this checkpoint is cut short"),
    ],
)
def test_a_damaged_checkpoint_is_never_passed_over(tmp_path, text, message):
    (path := tmp_path / "checkpoint").write_text(text)

    with pytest.raises(ConfigError, match=message):
        read_heads(path)


@pytest.mark.parametrize("typed", ["1970-01-02", "1970-01-02 00:00", "1970-01-02t00:00:00z", "1970-01-02T01:00+01:00"])
def test_a_time_with_no_offset_is_utc(typed):
    assert instant(typed) == 86_400


@pytest.mark.parametrize("typed", ["01/02/2026", "yesterday", "7", ""])
def test_an_ambiguous_time_is_refused(typed):
    with pytest.raises(ValueError, match="is not a time"):
        instant(typed)
