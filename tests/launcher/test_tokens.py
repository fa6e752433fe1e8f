"""Minting, renewal, and the `token` commands."""

import json
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import capgate
from authz.client import DecisionClient
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_id
from launcher import minting
from launcher.inspection import parse_token
from launcher.opening import Hosting, admit
from launcher.scope_request import ScopeRequest
from tests.launcher.support import HANDBOOK
from tests.support.authz import check_request
from tests.support.cli import capgate as run_capgate
from tests.support.programs import node_package
from tests.support.tokens import SigningKey, claims_of
from tests.support.waiting import eventually

GRANT = ("--profile", "support", "--principal", "alice")


@pytest.fixture
def clock(monkeypatch):
    """The launcher's clock, which runs `clock.ahead` seconds before authz's."""
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr(minting, "time", clock)
    return clock


async def decide(host, token, tool, arguments):
    client = DecisionClient(host.connection)
    try:
        return (await client.check(check_request(token, tool, arguments))).reason
    finally:
        client.close()


def test_the_first_mint_needs_no_preparing_and_prints_the_token_alone(project):
    context = ("--context", "customer=a=b", "--context", "customer=Zoë")
    minted = run_capgate(project, "token", "mint", "--profile", "reader", "--ticket", "T-100", "--ttl", "90s", *context)
    claims = claims_of(minted.stdout.removesuffix("\n"))
    assert claims.pop("exp") - claims.pop("iat") == 90
    assert {name: claims.pop(name) for name in ("iss", "aud", "sub", "profile", "tickets", "tools", "context")} == {
        "iss": "capgate",
        "aud": "capgate",
        "sub": platform.os_user(),
        "profile": "reader",
        "tickets": ["T-100"],
        "tools": ["desk/edit_draft", "desk/read_document"],
        "context": {"customer": ["a=b", "Zoë"]},
    }
    assert set(claims) == {"nbf", "jti", "sid", "auth_time"}
    assert run_capgate(project, "token", "inspect", "-", input=minted.stdout).stdout.startswith("Verified")

    (project / "capgate.yaml").write_text((project / "capgate.yaml").read_text().replace("calls: 2", "calls: 3"))
    assert not minted.stderr
    assert "capgate policy apply" in run_capgate(project, "token", "mint", "--profile", "reader").stderr


async def test_our_token_verifies_in_jose_and_one_made_there_is_accepted(host):
    token = (await host.cli("token", "mint", *GRANT)).stdout.strip()
    given = {"token": token, "jwks": await host.cli_json("keys", "jwks"), "issuer": host.issuer}
    script = ["node", Path(__file__).with_name("jose.mjs"), node_package("jose")]
    answer = json.loads(subprocess.check_output(script, input=json.dumps(given), text=True))
    assert answer["payload"] == claims_of(token)

    assert await decide(host, answer["made"], "desk/read_document", HANDBOOK) == "token_invalid"
    await host.connection.operator.PublishKey(pb.PublishKeyRequest(issuer="node", x=answer["x"]))
    assert await decide(host, answer["made"], "desk/read_document", HANDBOOK) == "allowed"


async def test_inspect_says_when_a_token_did_not_verify(host, tmp_path):
    (tmp_path / "forged").write_text(token := SigningKey().mint(sub="eve\x1b[2J"))
    shown = await host.cli("token", "inspect", tmp_path / "forged", status=1)
    assert shown.stdout.startswith("NOT VERIFIED (token_invalid)")
    assert "eve\\u001b[2J" in shown.stdout
    without_config = json.loads(run_capgate(tmp_path, "token", "inspect", "forged", "--json", status=1).stdout)
    assert (without_config["verified"], without_config["claims"]) == (False, claims_of(token))
    assert token not in (await host.cli("token", "inspect", token, status=2)).stderr


@pytest.mark.parametrize("form", ["{}\n", '  "{}"', "Bearer {}", "{wrapped}"])
def test_a_token_is_read_as_it_was_pasted(form):
    token = SigningKey().mint()
    assert parse_token(form.format(token, wrapped=f"{token[:70]}\n{token[70:]}"), "file").token == token


@pytest.mark.parametrize("text", ["", "s3cret", "s3cret.b.c", "W10.W10.s3cret", "e30.e30.s3cret\ne30.e30.c", "é.é.é"])
def test_what_is_not_a_token_is_refused_without_being_quoted(text):
    with pytest.raises(capgate.ConfigError, match="file: this is not a token") as raised:
        parse_token(text, "file")
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*GRANT, "--ttl", "2h"), "1h at most"),
        (("--profile", "brief", "--principal", "alice", "--ttl", "11s"), "10s at most"),
        ((*GRANT, "--context", "customer"), "not KEY=VALUE"),
        ((*GRANT, "--principal", "bob"), "Give it once"),
        (("--principal", "alice"), "Missing option '--profile'"),
        (("--profile", "support"), "Name a --principal"),
        (("--profile", "boxed", "--principal", "alice"), "`sandbox`, which `capgate token mint` cannot enforce"),
    ],
)
async def test_a_mistaken_mint_prints_no_token(host, arguments, message):
    done = await host.cli("token", "mint", *arguments, status=2)
    assert message in done.stderr
    assert not done.stdout


async def test_a_launcher_whose_clock_is_two_seconds_ahead_is_allowed(host, clock):
    clock.ahead = 2
    async with host.session() as session:
        assert (await session.call_tool("read_document", HANDBOOK)).effect == "allow"


async def test_a_token_is_renewed_before_it_expires_within_the_same_session(shared, clock):
    tokens = (await admit(shared, ScopeRequest("support"), Hosting("test"))).tokens
    first = await tokens.current()
    assert await tokens.refresh() == first
    clock.ahead = 200
    assert await tokens.current() == first, "no caller waits for an early renewal"

    async def renewed():
        return (token := await tokens.current()) != first and token

    old, new = claims_of(first), claims_of(await eventually(renewed))
    assert {name for name in old if old[name] != new[name]} == {"iat", "nbf", "exp", "jti"}


async def sleep_past_expiry(host, session, clock):
    """Leaves the session holding a token that was minted an hour ago."""
    clock.ahead = -3600
    assert await host.verdict(await session.token()) == "token_expired"
    clock.ahead = 0


async def test_after_a_laptops_sleep_the_next_call_works(host, clock):
    async with host.session() as session:
        await sleep_past_expiry(host, session, clock)
        assert (await session.call_tool("read_document", HANDBOOK)).effect == "allow"
        assert (await session.summary()).denied == 0


async def test_renewal_does_not_get_an_idle_session_past_a_revocation(host, clock):
    principal = new_id("user")
    async with host.session(principal=principal, tickets=["T-100"]) as session:
        await sleep_past_expiry(host, session, clock)
        await host.revoke(pb.TARGET_PRINCIPAL, principal)
        before = host.desk_contents()
        assert (await session.call_tool("add_ticket_note", {"ticket_id": "T-100", "note": "x"})).reason == "revoked"
        assert host.desk_contents() == before
        async with host.session(principal=principal) as begun_just_after:
            assert (await begun_just_after.call_tool("read_document", HANDBOOK)).effect == "allow"


async def test_while_the_signer_fails_a_token_serves_to_its_end_and_no_longer(host, clock):
    async with host.session() as session:
        first = await session.token()
        host.key_folder.chmod(0o755)
        clock.ahead = 280
        assert await session.token() == first
        clock.ahead = 400
        assert (await session.call_tool("read_document", HANDBOOK)).effect == "deny"
        host.key_folder.chmod(0o700)
        assert await session.token() != first


async def test_a_renewal_takes_up_new_tools_unless_they_were_narrowed(host, shared, clock):
    operator = host.connection.operator
    original = (await operator.GetPolicy(pb.GetPolicyRequest())).policy
    policy, pins = json.loads(original.policy_json), json.loads(original.pins_json)
    policy["profiles"]["wide"] = {"tools": {"desk/read_*": {}}}

    async def apply(pins):
        request = pb.ApplyPolicyRequest(policy_json=json.dumps(policy).encode(), pins_json=json.dumps(pins).encode())
        assert not (await operator.ApplyPolicy(request)).problems

    await apply(pins)
    async with host.session("wide") as whole, host.session("wide", tools=["desk/read_ticket"]) as narrowed:
        await apply({"desk": pins["desk"] | {"read_more": {"name": "read_more", "inputSchema": {"type": "object"}}}})
        clock.ahead = 300
        assert "desk/read_more" in claims_of(await whole.token())["tools"]
        assert claims_of(await narrowed.token())["tools"] == ["desk/read_ticket"]
    await shared.adopt_config()


async def test_mint_with_a_parent_gives_a_child_no_more_than_the_parent_has(host):
    minted = await host.cli("token", "mint", *GRANT, "--ticket", "T-100", "--ticket", "T-101")
    parent = minted.stdout.strip()
    (host.folder / "parent").write_text(minted.stdout, encoding="utf-16")  # As PowerShell's `>` saves it.

    child = (await host.cli("token", "mint", "--parent", "parent", "--ticket", "T-101")).stdout.strip()
    assert (claims_of(child)["parent"], claims_of(child)["sub"]) == (claims_of(parent)["sid"], "alice")
    assert await decide(host, child, "desk/read_ticket", {"ticket_id": "T-101"}) == "allowed"
    assert await decide(host, child, "desk/read_ticket", {"ticket_id": "T-100"}) == "ticket_out_of_scope"

    more = await host.cli("token", "mint", "--parent", "-", "--ticket", "T-100", input=child, status=1)
    assert 'does not have the ticket "T-100"' in more.stderr

    await host.revoke(pb.TARGET_SESSION, claims_of(parent)["sid"])
    assert await host.verdict(child) == "revoked"
    assert "revoked" in (await host.cli("token", "mint", "--parent", "parent", status=1)).stderr
