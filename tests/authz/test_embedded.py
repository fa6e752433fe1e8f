"""Starting an embedded service."""

import json
import sqlite3
from contextlib import closing

import pytest

from authz.client.connection import Connection, Endpoint
from authz.config.file import Config
from authz.store import open_store
from authz.store.authority import StoredPolicy, add_policy
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable
from tests.authz.sample import CONFIG, HANDBOOK, PINS
from tests.support.authz import running_authz


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "capgate.yaml").write_text(CONFIG)
    return tmp_path / "capgate.yaml"


@pytest.mark.parametrize("stored", ['{"profiles": {"p": {"tools": {}, "of_a_later_release": 1}}}', '{"profiles": {'])
async def test_invariant_fail_closed_a_stored_policy_that_cannot_be_loaded_stops_the_start(config_path, stored):
    with closing(open_store(Config(config_path))) as store, store.write() as tx:
        add_policy(tx, StoredPolicy(1, 0, "admin/a", "", "{}", "{}"))
        add_policy(tx, StoredPolicy(2, 0, "admin/a", "", stored, "{}"))
    with pytest.raises(Unavailable, match="Version 2 of the policy, in the store, cannot be loaded"):
        async with running_authz(config_path):
            pass
    with closing(sqlite3.connect(config_path.parent / ".capgate" / "authz.db")) as database:
        assert database.execute("SELECT policy FROM policies ORDER BY version").fetchall() == [("{}",), (stored,)]


async def test_where_no_socket_fits_it_serves_on_loopback_with_generated_certificates(config_path, monkeypatch):
    (temporary := config_path.parent / ("t" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    async with running_authz(config_path, PINS) as authz:
        endpoint = authz.connection.endpoint
        assert endpoint.addresses[0].startswith("127.0.0.1:")
        assert [path.stat().st_mode & 0o077 for path in (endpoint.tls.key, endpoint.tls.key.parent)] == [0, 0]
        assert sorted(path.name for path in endpoint.tls.key.parent.glob("*.key")) == ["admin.key", "authz.key"]
        assert (await authz.operator.GetCaller(pb.GetCallerRequest())).role == "local"
        assert (await authz.check(await authz.mint(), *HANDBOOK)).reason == "allowed"
        with pytest.raises(ConfigError, match="always mutual TLS"):
            Connection(Endpoint(endpoint.addresses))
    assert list(temporary.iterdir()) == []


async def test_an_argument_of_one_mebibyte_is_ordinary(config_path):
    text = 'é"\n[' * (limits.MIB // 5 + 1)
    async with running_authz(config_path, PINS) as authz:
        research, support = await authz.mint("research"), await authz.mint()
        assert (await authz.check(research, "web/search", {"query": text})).reason == "allowed"
        draft = ("desk/edit_draft", {"path": "drafts/a.txt", "content": text})
        approval = await authz.approve((await authz.check(support, *draft)).approval)
        assert json.loads(approval.arguments_json) == draft[1]
        assert (await authz.check(support, *draft)).reason == "approved"
        logged = (await authz.audit())[0]
    assert logged["redacted"] == ["query"] and logged["arguments"]["query"]["bytes"] > limits.MIB
