"""What a released version stored opens, whole, in this one. Each folder here is such a state: never edit one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import capgate
from authz.system import platform
from authz.token.keys import base64url
from authz.v1 import operator_pb2 as pb
from tests.support.authz import running_authz
from tests.support.cli import capgate as run
from tests.support.cli import capgate_json
from tests.support.tokens import SigningKey

RELEASES = sorted(Path(__file__).parent.glob("v*"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def folder(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "state")
    (folder / ".capgate").mkdir(mode=0o700)
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(folder / ".capgate" / f"{dump.stem}.db")) as database:
            database.executescript(dump.read_text("utf-8"))
    return folder


def test_the_store_reads_as_it_did(folder):
    capgate_json(folder, "audit", "verify", "--checkpoint", "checkpoint.jsonl")
    for command, expected in json.loads((folder / "expected.json").read_text("utf-8")).items():
        listed = capgate_json(folder, *command.split())
        assert [{name: item[name] for name in expected[0]} for item in listed] == expected


@pytest.mark.parametrize("folder", RELEASES[1:], indirect=True)
def test_a_feed_goes_on_from_its_cursor(folder):
    assert run(folder, "audit", "list", "--cursor", "cursor.json").stdout == (folder / "feed.jsonl").read_text("utf-8")


async def test_a_session_runs_on_the_old_pins_desk_and_key_file(folder):
    # No private key is kept in the repository, so a new one goes into the released layout.
    key, layout = SigningKey(), (folder / "key.json").read_text()
    filled = layout.replace("PUBLIC", key.x).replace("PRIVATE", base64url(key.private.private_bytes_raw()))
    (folder / ".capgate" / "keys").mkdir(mode=0o700)
    platform.write_private(
        folder / ".capgate" / "keys" / f"key-{key.kid}.json", filled.replace("KID", key.kid).encode()
    )
    async with running_authz(folder / "capgate.yaml", key=key) as authz:
        [old] = (await authz.operator.ListKeys(pb.ListKeysRequest(issuer=key.issuer))).keys
        await authz.operator.PublishKey(pb.PublishKeyRequest(issuer=key.issuer, x=key.x))
        await authz.operator.ActivateKey(pb.ActivateKeyRequest(kid=key.kid, replaces=old.kid))

    grant = {"profile": "support", "principal": "alice", "tickets": ["T-100"]}
    async with capgate.session(config=folder / "capgate.yaml", **grant) as session:
        assert "Sending the parcel again." in (await session.call_tool("read_ticket", {"ticket_id": "T-100"})).text
    capgate_json(folder, "audit", "verify", "--checkpoint", "checkpoint.jsonl")


@pytest.mark.parametrize("folder", RELEASES[:1], indirect=True)
def test_erase_names_the_records_of_the_first_format_and_leaves_them_verifying(folder):
    refusal = run(folder, "audit", "erase", "--ticket", "T-100", "--yes", status=1).stderr
    assert "cannot be erased" in refusal and " 0:" in refusal
    assert all(each["arguments"] == {} for each in capgate_json(folder, "approvals", "list"))
    capgate_json(folder, "audit", "verify", "--checkpoint", "checkpoint.jsonl")
