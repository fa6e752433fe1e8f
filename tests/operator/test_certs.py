import json
import shutil
import socket
import ssl
from pathlib import Path

import pytest
from click.testing import CliRunner

from authz.formats.certificates import CertificateAuthority, parse_peer, parse_serial
from authz.formats.roles import Identity, Role
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import NotPermitted, Unavailable
from capgate.cli import cli
from tests.operator.service import caller, connect
from tests.support.cli import capgate, capgate_json
from tests.support.waiting import eventually


@pytest.fixture
def certs(tmp_path, monkeypatch):
    """The commands that need no service, in this process, after `certs init`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(cli, ["certs", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    run("init", "--domain", "corp.example")
    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("names", [["desk"], ["desk", "files"], ["a/b", "50%", "Zoë O'Neil", "x?y#z"]])
def test_names_survive_the_certificate(names):
    issued = CertificateAuthority.create().issue(Role.TOOL_SERVER, names)

    assert parse_peer(issued.cert).identity == Identity(Role.TOOL_SERVER, tuple(names))


@pytest.mark.parametrize(
    "uri",
    [
        "https://capgate/admin/ada",
        "spiffe://capgate/admin",
        "spiffe://capgate/admin/",
        "spiffe://capgate/local/ada",
        "spiffe://capgate/Admin/ada",
        "spiffe://capgate/approver/ada/bob",
        "spiffe://capgate/approver/ada%0Abob",
        "spiffe://capgate/approver/ada%20",
        "spiffe://capgate/approver/%ff",
        "spiffe://capgate/tool-server/../admin/ada",
        "spiffe://capgate/approver/ada?role=admin",
    ],
)
def test_any_other_uri_gives_no_role(uri):
    with pytest.raises(ValueError):
        Identity.from_uri(uri)


@pytest.mark.parametrize("typed", ["a1b", "0A1B", "0a:1b", "0x0A1B", "serial=0A1B\n"])
def test_a_serial_has_one_spelling(typed):
    assert parse_serial(typed) == "a1b"


def test_the_list_marks_what_a_renewal_has_replaced(certs):
    old = certs("issue", "approver", "bob", "--json")["serial"]
    certs("renew")
    assert [each["serial"] for each in certs("list", "--json") if each["renewed"]] == [old]
    assert certs("list").count("active (renewed)") == 1


def test_keys_are_private_and_the_list_has_each_certificate(certs):
    issued = certs("issue", "tool-server", "desk", "files", "--json")

    assert not any(platform.others_can_access(Path(key)) for key in (issued["key"], "certs/ca.key"))
    assert parse_peer(Path(issued["file"]).read_bytes()).identity.uri == "spiffe://corp.example/tool-server/desk/files"
    assert [each | {"key": issued["key"]} for each in certs("list", "--json")] == [issued]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init"], "exists"),
        (["issue", "approver", "bob"], "exists"),
        (["issue", "admin", "eve", "--out", "certs/ca"], "exists"),
        (["issue", "approver"], "NAME"),
        (["issue", "approver", "carol", "dave"], "one name"),
        (["issue", "authz"], "--host"),
        (["issue", "authz", "--host", "authz.example:7443"], "port"),
        (["issue", "admin", "eve", "--ttl", "9999d"], "The CA ends"),
        (["issue", "admin", "eve", "--dir", "nowhere"], "certs init"),
        (["issue", "admin", "eve", "--out", "nowhere/eve"], "cannot be written"),
        (["renew", "certs/approver-bob.key"], "no certificate"),
        (["renew", "certs/approver-bob.pem", "--dir", "other"], "did not issue"),
        (["revoke", "certs/approver-bobb.pem"], "no file"),
    ],
)
def test_a_mistake_changes_no_file(certs, arguments, message):
    certs("issue", "approver", "bob")
    certs("init", "--dir", "other")
    before = contents(".")

    assert message in certs(*arguments, status=2)
    assert contents(".") == before


def test_renew_takes_only_what_is_due_and_keeps_the_key(certs):
    due = certs("issue", "approver", "bob", "--ttl", "1d", "--json")
    certs("issue", "approver", "carol")
    key = Path(due["key"]).read_bytes()

    (renewed,) = certs("renew", "--if-expires-within", "30d", "--json")

    assert (renewed["file"], renewed["names"]) == (due["file"], ["bob"])
    assert renewed["expires"] > due["expires"]
    assert Path(due["key"]).read_bytes() == key
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(due["file"], due["key"])


async def test_revoking_a_renewed_certificate_shuts_out_its_earlier_copy_too(service):
    folder, certs = service.folder, service.folder / "certs"
    capgate(folder, "certs", "issue", "auditor", "Zoë O'Neil", "--out", "certs/zoe")
    for suffix in ("pem", "key"):
        shutil.copy(certs / f"zoe.{suffix}", certs / f"copy.{suffix}")
    capgate(folder, "certs", "renew", "certs/zoe.pem")

    async with connect(service.config("zoe")) as renewed, connect(service.config("copy")) as copied:
        for connection in (renewed, copied):
            assert (await connection.operator.GetCaller(pb.GetCallerRequest())).name == "Zoë O'Neil"

        assert len(capgate_json(folder, "certs", "revoke", "certs/zoe.pem")["revoked"]) == 2

        for connection in (renewed, copied):
            with pytest.raises(NotPermitted, match="revoked"):
                await connection.operator.ListSessions(pb.ListSessionsRequest())
    assert "was revoked" in capgate(folder, "certs", "renew", "certs/copy.pem", status=1).stderr


async def test_a_running_client_takes_up_its_renewal(service):
    config = service.credential("rita", "auditor")
    old = parse_peer((service.folder / "certs/rita.pem").read_bytes()).serial
    async with connect(config) as connection:
        await connection.operator.GetCaller(pb.GetCallerRequest())
        capgate(service.folder, "certs", "renew", "certs/rita.pem")

        # Away from the CA's folder only that serial goes, so that the old certificate is no longer of use.
        done = capgate(service.folder, "certs", "revoke", f"0x{old.upper()}", "--dir", "elsewhere")

        assert "still accepted" in done.stderr
        assert (await connection.operator.GetCaller(pb.GetCallerRequest())).name == "rita"
    revocations = (await service.authz.operator.ListRevocations(pb.ListRevocationsRequest())).revocations
    assert old in [each.value for each in revocations]


async def test_the_running_service_takes_up_its_renewal(service):
    (renewed,) = capgate_json(service.folder, "certs", "renew", "certs/authz.pem")
    certs = service.folder / "certs"
    context = ssl.create_default_context(cafile=certs / "ca.pem")
    context.load_cert_chain(certs / "admin.pem", certs / "admin.key")
    context.set_alpn_protocols(["h2"])
    host, port = service.address.split(":")

    def presented():
        with context.wrap_socket(socket.create_connection((host, int(port))), server_hostname=host) as connection:
            return parse_serial(connection.getpeercert()["serialNumber"])

    await eventually(lambda: presented() == renewed["serial"])


async def test_another_cas_certificate_is_not_let_in(service):
    issued = CertificateAuthority.create().issue(Role.ADMIN, ["ada"])
    (service.folder / "certs/stranger.pem").write_bytes(issued.cert)
    (service.folder / "certs/stranger.key").write_bytes(issued.key)

    with pytest.raises(Unavailable):
        await caller(service.config("stranger"))
