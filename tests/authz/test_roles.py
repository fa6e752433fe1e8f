"""Every RPC against every role, over mutual TLS."""

import json
import subprocess

import grpc
import pytest
from google.protobuf import message_factory

from authz.client import Connection, DecisionClient, Endpoint, TlsFiles
from authz.client.policy import apply_policy
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats.certificates import CertificateAuthority
from authz.formats.roles import Role
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import NotFound, NotPermitted, Refused, Unavailable
from authz.vocabulary.ids import new_id
from authz.vocabulary.reasons import Outcome
from tests.authz.sample import CONFIG, EXPORT, HANDBOOK, PINS
from tests.support.authz import Authz
from tests.support.cli import CAPGATE
from tests.support.tokens import SigningKey, claims_of

MAY_CALL = {
    "Check": "tool-server launcher",
    "CheckStream": "tool-server launcher",
    "ReportOutcome": "tool-server launcher",
    "ListTools": "tool-server launcher auditor admin",
    "GetPolicyVersion": "tool-server launcher",
    "GetApprovalState": "tool-server launcher",
    "ListDeferred": "tool-server launcher",
    "GetCaller": "tool-server launcher deployer approver auditor admin",
    "ApplyPolicy": "deployer admin",
    "GetPolicy": "deployer auditor admin",
    "ListPolicies": "deployer auditor admin",
    "GetProfile": "deployer launcher auditor admin",
    "PublishKey": "launcher admin",
    "ActivateKey": "launcher admin",
    "RetireKey": "launcher admin",
    "ListKeys": "launcher auditor admin",
    "Revoke": "admin",
    "Unblock": "admin",
    "ListRevocations": "auditor admin",
    "OpenSession": "launcher admin",
    "EndSession": "launcher admin",
    "StartTurn": "launcher admin",
    "SpendModelRequest": "launcher admin",
    "GetSession": "launcher approver auditor admin",
    "ListSessions": "launcher auditor admin",
    "ListApprovals": "approver auditor admin",
    "GetApproval": "launcher approver auditor admin",
    "Approve": "approver admin",
    "Reject": "approver admin",
    "ListAudit": "auditor admin",
    "CountDecisions": "auditor admin",
    "GetCheckpoint": "auditor admin",
    "VerifyAudit": "auditor admin",
    "PruneAudit": "admin",
    "EraseAudit": "admin",
    "RecordRefusal": "tool-server launcher console",
}
METHODS = {
    method.name: method
    for module in (decision_pb2, pb)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Deployment:
    def __init__(self, folder):
        self.folder, self.authority, self.address = folder, CertificateAuthority.create(), None
        (folder / "ca.pem").write_bytes(self.authority.cert)

    def credentials(self, role, names, authority=None, **options):
        issued, stem = (authority or self.authority).issue(role, names, **options), self.folder / new_id("peer")
        files = TlsFiles(self.folder / "ca.pem", stem.with_suffix(".pem"), stem.with_suffix(".key"))
        files.cert.write_bytes(issued.cert)
        files.key.write_bytes(issued.key)
        return files


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("roles"))
    own = deployment.credentials(Role.AUTHZ, ["authz"], hosts=["127.0.0.1"])
    settings = {"listen": "127.0.0.1:0", "ca": "ca.pem", "cert": own.cert.name, "key": own.key.name}
    (deployment.folder / "capgate.yaml").write_text(f"{CONFIG}authz: {json.dumps(settings)}\n")
    with subprocess.Popen([*CAPGATE, "serve", "authz"], cwd=deployment.folder, stderr=subprocess.PIPE) as process:
        deployment.address = next(event["address"] for event in map(json.loads, process.stderr) if "address" in event)
        yield deployment
        process.kill()


@pytest.fixture
async def acting_as(deployment):
    config, key, opened = Config(deployment.folder / "capgate.yaml"), SigningKey(new_id("host")), []

    def acting_as(role, *names, **options):
        connection = Connection(Endpoint((deployment.address,), deployment.credentials(role, names, **options)))
        opened.append(Authz(config, None, connection, DecisionClient(connection), key))
        return opened[-1]

    admin = acting_as.admin = acting_as(Role.ADMIN, "root")
    await apply_policy(admin.connection, config, PINS)
    await admin.trust(key)
    yield acting_as
    for each in opened:
        each.client.close()
        await each.connection.close()


async def status_of(authz, method, token):
    """Of an empty request, sent with an agent's token for good measure."""
    channel, path = authz.connection.replicas[0].channel(), f"/{method.containing_service.full_name}/{method.name}"
    request = message_factory.GetMessageClass(method.input_type)().SerializeToString()
    call = channel.unary_stream(path)(request, metadata=[("authorization", f"Bearer {token}")])
    try:
        return [grpc.StatusCode.OK async for _ in call][-1]
    except grpc.aio.AioRpcError as error:
        return error.code()


def test_every_rpc_has_a_row():
    assert set(MAY_CALL) == set(METHODS)


@pytest.mark.parametrize("role", Role)
async def test_each_role_opens_its_rpcs_and_no_other(acting_as, role):
    caller = acting_as(role, "name", hosts=["127.0.0.1"] if role is Role.AUTHZ else [])
    token = await acting_as.admin.mint()
    statuses = {name: await status_of(caller, method, token) for name, method in METHODS.items()}
    shut = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAVAILABLE)
    assert {name for name, status in statuses.items() if status not in shut} == {
        name for name, roles in MAY_CALL.items() if role in roles.split()
    }
    assert grpc.StatusCode.INTERNAL not in statuses.values()


async def test_no_certificate_or_a_strangers_opens_nothing(deployment, acting_as):
    with pytest.raises(Unavailable):
        await acting_as(Role.ADMIN, "root", authority=CertificateAuthority.create()).operator.GetCaller(
            pb.GetCallerRequest()
        )
    anonymous = grpc.ssl_channel_credentials(deployment.authority.cert)
    for channel in (
        grpc.aio.secure_channel(deployment.address, anonymous),
        grpc.aio.insecure_channel(deployment.address),
    ):
        async with channel:
            with pytest.raises(grpc.aio.AioRpcError):
                await channel.unary_unary("/authz.v1.OperatorService/GetCaller")(b"")


async def test_a_proxy_in_the_environment_redirects_nothing(acting_as, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert (await acting_as(Role.AUDITOR, "eve").operator.GetCaller(pb.GetCallerRequest())).name == "eve"


async def test_a_tool_server_asks_only_for_its_own_servers(acting_as):
    admin, desk, web = acting_as.admin, acting_as(Role.TOOL_SERVER, "desk"), acting_as(Role.TOOL_SERVER, "web", "de")
    token = await admin.mint()
    allowed, id = await desk.check(token, *HANDBOOK), (await desk.check(token, *EXPORT)).approval
    await admin.approve(id)
    assert (await web.check(token, *HANDBOOK)).reason == "tool_not_granted"
    assert (await web.check(token, *HANDBOOK, id=allowed.id)).effect == "deny"
    assert (await web.check("", *EXPORT, claim=id)).effect == "deny"
    assert not (await web.connection.decisions.ListTools(decision_pb2.ListToolsRequest(token=token))).tools
    assert not (await web.connection.decisions.ListDeferred(decision_pb2.ListDeferredRequest(servers=["desk"]))).calls
    with pytest.raises(Refused):
        await web.client.report(allowed.id, Outcome.DONE)
    assert (await desk.check("", *EXPORT, claim=id)).effect == "allow"


async def test_a_launcher_acts_for_its_own_issuer_alone(acting_as):
    key, token = acting_as.admin.key, await acting_as.admin.mint()
    own, other = acting_as(Role.LAUNCHER, key.issuer).operator, acting_as(Role.LAUNCHER, key.issuer[:-1]).operator
    for issuer, reason in [(key.issuer[:-1], "token_invalid"), (key.issuer, "allowed")]:
        assert (await acting_as(Role.LAUNCHER, issuer).check(token, *HANDBOOK)).reason == reason
    fresh = SigningKey(key.issuer)
    for name, request in [
        ("OpenSession", pb.OpenSessionRequest(token=token)),
        ("StartTurn", pb.StartTurnRequest(session=claims_of(token)["sid"])),
        ("EndSession", pb.EndSessionRequest(session=claims_of(token)["sid"])),
        ("PublishKey", pb.PublishKeyRequest(issuer=key.issuer, x=fresh.x)),
        ("ActivateKey", pb.ActivateKeyRequest(kid=fresh.kid, replaces=key.kid)),
        ("RetireKey", pb.RetireKeyRequest(kid=key.kid)),
    ]:
        with pytest.raises(NotPermitted):
            await getattr(other, name)(request)
        await getattr(own, name)(request)


async def test_a_launcher_reads_its_own_issuers_sessions_and_the_state_of_their_requests(acting_as):
    admin, desk, user = acting_as.admin, acting_as(Role.TOOL_SERVER, "desk"), new_id("user")
    own, other = acting_as(Role.LAUNCHER, admin.key.issuer), acting_as(Role.LAUNCHER, "other")
    token = await admin.mint(sub=user)
    id = (await desk.check(token, *EXPORT)).approval
    await desk.check(await admin.mint("narrow", sub=user), *HANDBOOK)
    await admin.approve(id)
    listed = await desk.connection.decisions.ListDeferred(decision_pb2.ListDeferredRequest(servers=["desk"]))
    assert [(call.principal, call.tickets) for call in listed.calls if call.approval == id] == [(user, ["T-100"])]
    await desk.client.report((await desk.check("", *EXPORT, claim=id)).id, Outcome.DONE)

    seen = plain(await own.approval(id))
    assert (seen["state"], seen["outcome"], seen["arguments"]) == ("spent", "done", None)
    with pytest.raises(NotFound):
        await other.approval(id)
    request = pb.ListSessionsRequest(principal=user, profile="support", limit=1)
    assert [each.id for each in (await own.operator.ListSessions(request)).sessions] == [claims_of(token)["sid"]]
    assert not (await other.operator.ListSessions(request)).sessions


async def test_a_quorum_is_of_distinct_listed_people_other_than_the_principal(acting_as):
    billing, call = acting_as(Role.TOOL_SERVER, "billing"), ("billing/close_account", {"name": "a"})
    token = await acting_as.admin.mint("quorum", sub="alice")
    id = (await billing.check(token, *call)).approval
    assert plain(await acting_as(Role.APPROVER, "bob").approve(id))["state"] == "pending"
    for role, name in [(Role.APPROVER, "alice"), (Role.APPROVER, "dave"), (Role.APPROVER, "bob"), (Role.ADMIN, "bob")]:
        with pytest.raises(Refused):
            await acting_as(role, name).approve(id)
    assert (await billing.check(token, *call)).effect == "pending"
    assert (await acting_as(Role.APPROVER, "carol").approve(id)).approved_by == ["bob", "carol"]
    assert (await billing.check(token, *call)).reason == "approved"
