"""People who sign in at a real provider, and for whom the console then calls authz."""

import json

import pytest

from authz.client.wire import plain
from authz.config.file import Config
from authz.identity.settings import back_end_audience, console_client_id
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import REASON_TOKEN_INVALID, ListToolsRequest
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound, NotPermitted, Refused, Unavailable
from tests.authz.conformance.steps import revoke, sid
from tests.authz.sample import HANDBOOK
from tests.operator.service import connect, running_service
from tests.support.oidc import PEOPLE, client, person, running_provider

CONSOLE, API = "capgate-console", "urn:capgate-console"
MANAGER, WHO = "manager@corp.example", pb.GetCallerRequest()
REFUND, CLOSE = ("billing/refund", {"amount": 300}), ("billing/close_account", {"name": "a"})
PROFILE = """\
  team:
    when: '"support" in principal.groups'
    tools:
      desk/read_document: {}
      billing/refund: {approval: {approvers: ["{principal.manager}"]}}
      billing/close_account: {approval: {approvers: ["group:team-leads", "group:finance"], count: 2}}
"""


@pytest.fixture(scope="module")
def oidc():
    many = [f"a group with a long name, number {number}" for number in range(400)]
    people = PEOPLE | {"both": person("both", "team-leads", "security", *many)}
    with running_provider(client(CONSOLE), client("helpdesk"), client(API), people=people) as running:
        yield running


def sections(oidc, client_id=CONSOLE):
    return {"identity": oidc.identity("helpdesk", CONSOLE), "console": {"client_id": client_id}}


def as_yaml(sections):
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in sections.items())


@pytest.fixture
async def authz(oidc, replica):
    async with replica(PROFILE + as_yaml(sections(oidc))) as (authz, _):
        authz.signed_in = lambda login: authz.connection.operator_for(oidc.id_token(login, CONSOLE))
        yield authz


async def employee(authz, manager=MANAGER, groups=("support",)):
    return await authz.mint("team", attributes={"groups": groups, "manager": manager})


async def shown(operator, id):
    return (await operator.GetApproval(pb.GetApprovalRequest(id=id))).approval


async def approve(operator, id):
    return (await operator.Approve(pb.ApproveRequest(id=id, digest=(await shown(operator, id)).digest))).approval


async def test_a_signed_in_approver_sees_and_decides_only_what_is_theirs(authz):
    token, manager, other = await employee(authz), authz.signed_in("manager"), authz.signed_in("other-manager")
    await authz.check(token, *HANDBOOK)
    id = (await authz.check(token, *REFUND)).approval
    theirs = [(await authz.check(await employee(authz, "other-manager@corp.example"), *REFUND)).approval for _ in "ab"]

    for operator, expected in [(manager, [id]), (other, theirs[1:])]:
        assert [
            each.id for each in (await operator.ListApprovals(pb.ListApprovalsRequest(limit=1))).approvals
        ] == expected
    for rpc, request in [
        (other.GetApproval, pb.GetApprovalRequest(id=id)),
        (other.Approve, pb.ApproveRequest(id=id, digest=(await authz.approval(id)).digest)),
        (other.Reject, pb.RejectRequest(id=id)),
        (other.GetSession, pb.GetSessionRequest(session=sid(token))),
    ]:
        with pytest.raises(NotFound):
            await rpc(request)
    page = await manager.GetApproval(pb.GetApprovalRequest(id=id))
    assert (page.approval.may_approve, page.approval.may_reject, page.earlier_calls) == (True, True, 1)
    session = plain((await manager.GetSession(pb.GetSessionRequest(session=sid(token)))).session)
    assert (session["waiting"], session["attributes"]["manager"]) == (1, MANAGER)

    approved = await approve(manager, id)
    assert (await authz.check(token, *REFUND)).reason == "approved"
    assert (await shown(manager, id)).decided == approved.decided
    assert (await manager.GetSession(pb.GetSessionRequest(session=sid(token)))).session.waiting == 0
    assert [record["actor"] for record in await authz.audit(kinds=["approval"])] == [f"approver/{MANAGER}"]


async def test_progress_and_what_each_person_may_do_next(authz):
    id = (await authz.check(await employee(authz), *CLOSE)).approval
    voted = await approve(authz.signed_in("manager"), id)
    assert (voted.requirements[0].approved_by, voted.may_approve, voted.may_reject) == ([MANAGER], False, True)
    assert "already" in voted.why_not and not voted.HasField("decided")
    read_only = await shown(authz.signed_in("auditor"), id)
    assert not (read_only.may_approve or read_only.may_reject)
    assert plain(await approve(authz.signed_in("both"), id))["state"] == "approved"
    assert [record["groups"] for record in await authz.audit(kinds=["approval"])] == [["team-leads"]] * 2


async def test_requests_are_listed_by_the_time_of_their_decision_and_a_reason_arrives_as_typed(authz):
    tokens, reason = [await employee(authz) for _ in range(3)], "⚠️ Over 100\u00a0€"
    ids = [(await authz.check(token, *REFUND)).approval for token in tokens]
    manager = authz.signed_in("manager")
    for id in reversed(ids):
        await manager.Reject(pb.RejectRequest(id=id, reason=reason))
    listed = await manager.ListApprovals(pb.ListApprovalsRequest(by_decision=True, limit=2))
    assert [each.id for each in listed.approvals] == [ids[1], ids[0]]
    assert reason in (await authz.check(tokens[0], *REFUND)).message


async def test_on_the_private_socket_a_person_has_their_own_roles_and_no_more(authz, clock):
    roles = {
        login: list((await authz.signed_in(login).GetCaller(WHO)).roles) for login in ("employee", "both", "admin")
    }
    assert roles == {"employee": [], "both": ["auditor", "approver"], "admin": ["admin"]}
    id = (await authz.check(await employee(authz, "employee@corp.example"), *REFUND)).approval
    with pytest.raises(NotPermitted, match="roles are: none"):
        await shown(authz.signed_in("employee"), id)
    manager = authz.signed_in("manager")
    with pytest.raises(NotPermitted):
        await manager.Revoke(pb.RevokeRequest(target=pb.TARGET_TICKET, value="T-100"))
    await revoke(authz, "principal", MANAGER, block=True)
    with pytest.raises(NotPermitted, match="blocked"):
        await manager.GetCaller(WHO)
    clock.ahead = 2 * limits.HOUR
    with pytest.raises(NotPermitted, match="expired"):
        await authz.signed_in("admin").GetCaller(WHO)


async def test_a_profiles_condition_refuses_the_session_and_its_list_of_tools(authz):
    token = await employee(authz, groups=["sales"])
    with pytest.raises(Refused, match="condition_failed"):
        await authz.operator.OpenSession(pb.OpenSessionRequest(token=token))
    listing = await authz.connection.decisions.ListTools(ListToolsRequest(token=token))
    assert listing.reason == REASON_TOKEN_INVALID and "condition_failed" in listing.message
    assert not (await authz.operator.ListSessions(pb.ListSessionsRequest())).sessions


async def test_a_provider_that_is_away_stops_new_sign_ins_and_no_decision(oidc, authz):
    manager = authz.signed_in("manager")
    oidc.change(away=True)
    try:
        with pytest.raises(Unavailable, match="identity provider"):
            await manager.GetCaller(WHO)
        assert (await authz.check(await employee(authz), *HANDBOOK)).reason == "allowed"
    finally:
        oidc.change(away=False)
    assert (await manager.GetCaller(WHO)).signed_in


async def test_only_the_console_brings_a_sign_in_and_only_with_its_own_id_tokens(oidc, tmp_path):
    # If the console's id is a URI, any client can ask the provider for an access token with that audience.
    async with running_service(tmp_path, **sections(oidc, API)) as service:
        id_token = oidc.id_token("manager", API)
        access = {"resource": API, "scope": "openid email profile mcp"}
        async with connect(service.credential("console", "console")) as console:
            for token, cause in [
                (oidc.id_token("manager", "helpdesk"), "audience"),
                (oidc.tokens("manager", "helpdesk", **access)["access_token"], "not issued to the client"),
                (oidc.tokens("manager", API, **access)["access_token"], "not an ID token"),
                (await service.authz.mint(), "its type"),
            ]:
                with pytest.raises(NotPermitted, match=cause):
                    await console.operator_for(token).GetCaller(WHO)
            with pytest.raises(NotPermitted, match="Only the console"):
                await service.authz.connection.operator_for(id_token).GetCaller(WHO)

            id = await service.ask("notes/wipe")
            await approve(console.operator_for(id_token), id)
        async with connect(service.credential("manager", "approver", [MANAGER.title()])) as by_certificate:
            with pytest.raises(Refused, match="another person"):
                await approve(by_certificate.operator, id)


def test_a_config_in_which_a_back_end_would_hold_the_consoles_tokens_is_refused(tmp_path):
    def config(back_end, *audience):
        identity = {"issuer": "https://login.example", "audience": audience}
        written = {"identity": identity, "console": {"client_id": CONSOLE}, "launcher": {"clients": {back_end: {}}}}
        (tmp_path / "capgate.yaml").write_text(as_yaml({"version": 1} | written))
        return Config(tmp_path / "capgate.yaml")

    assert back_end_audience(config("helpdesk", "helpdesk", CONSOLE)) == ["helpdesk"]
    for unsound in (config(CONSOLE, "helpdesk", CONSOLE), config("helpdesk", CONSOLE)):
        with pytest.raises(ConfigError, match="a client of its own"):
            console_client_id(unsound)
