import pytest

from authz.v1 import operator_pb2 as pb
from tests.support.cli import capgate, capgate_json


@pytest.fixture(scope="module")
async def busy(service):
    """A session of bea's with one allowed, one denied and one pending call."""
    token = await service.authz.mint(sub="bea", sid="s-busy", tickets=["T-7"])
    for tool in ("notes/read", "notes/\x1b[2Jgone", "notes/send"):
        await service.authz.check(token, tool, {"text": "hello"})
    await service.authz.check(await service.authz.mint(sub="carl"), "notes/read", {})
    return token


async def test_list_filters_and_counts(service, busy):
    (session,) = capgate_json(service.folder, "sessions", "list", "--ticket", "T-7")

    assert (session["id"], session["principal"], session["state"]) == ("s-busy", "bea", "open")
    assert (session["allowed"], session["denied"], session["pending"]) == (1, 1, 1)


async def test_show_gives_the_timeline_in_order_as_text(service, busy):
    shown = capgate(service.folder, "sessions", "show", "s-busy").stdout

    timeline = shown.split("DETAILS\n")[1].splitlines()
    assert [line.split()[2] for line in timeline] == ["started", "allow", "deny", "pending"]
    assert "\x1b" not in shown


async def test_an_approver_gets_the_session_without_its_timeline(service, busy):
    config = service.credential("bob", "approver")

    shown = capgate_json(service.folder, "sessions", "show", "s-busy", "--config", config)

    assert (shown["principal"], shown["timeline"]) == ("bea", None)


async def test_revoke_says_what_the_sessions_had_done(service):
    token = await service.authz.mint(sub="dora", tickets=["T-9"])
    await service.authz.check(token, "notes/read", {})
    request = (await service.authz.check(token, "notes/send", {})).approval

    shown = capgate(service.folder, "revoke", "--ticket", "T-9").stdout

    assert "1 notes/read" in shown
    assert f"Voided approvals: {request}" in shown
    assert (await service.authz.check(token, "notes/read", {})).reason == "revoked"
    assert "is void" in capgate(service.folder, "approvals", "approve", request, "--yes", status=1).stderr
    listed = capgate_json(service.folder, "revoke", "--list")
    assert [(each["target"], each["value"], each["actor"]) for each in listed] == [("ticket", "T-9", "admin/ada")]


async def test_a_name_that_matches_no_session_is_pointed_out(service, busy):
    assert 'Did you mean "bea"?' in capgate(service.folder, "revoke", "--principal", "Bea").stderr


@pytest.mark.parametrize("flags", [["--principal", "bea", "--principal", "carl"], ["--session", ""]])
async def test_revoke_takes_exactly_one_target(service, flags):
    before = await service.authz.operator.ListRevocations(pb.ListRevocationsRequest())

    assert "exactly one" in capgate(service.folder, "revoke", *flags, status=2).stderr

    assert await service.authz.operator.ListRevocations(pb.ListRevocationsRequest()) == before
