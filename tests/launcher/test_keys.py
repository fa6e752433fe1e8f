"""Rotation and revocation of signing keys."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack

import pytest

import capgate
from authz.v1 import operator_pb2 as pb
from launcher.keyring import list_keys
from tests.launcher.support import HANDBOOK, Host
from tests.support.tokens import SigningKey, kid_of


async def state_counts(host):
    return Counter((await host.key_states()).values())


async def test_twenty_rotations_under_load_with_ten_second_tokens_fail_no_call(host):
    effects, rotating = Counter(), True

    async def work(session):
        while rotating:
            effects[(await session.call_tool("read_document", HANDBOOK)).effect] += 1
            await asyncio.sleep(0.02)

    async with AsyncExitStack() as stack:
        sessions = [await stack.enter_async_context(host.session("brief")) for _ in range(3)]
        async with asyncio.TaskGroup() as workers:
            for session in sessions:
                workers.create_task(work(session))
            for _ in range(20):
                assert (await host.ring().rotate()).changed
                await asyncio.sleep(0.55)  # Spreads the rotations over more than one token's life.
            rotating = False
        # A denial that a retry had hidden would still be counted here.
        assert [(await session.summary()).denied for session in sessions] == [0, 0, 0]
    assert set(effects) == {"allow"}
    assert sum(key.HasField("last_used") for key in await list_keys(host.connection, host.issuer)) > 1
    assert await state_counts(host) == {"active": 1, "retiring": 20}


async def test_the_steps_can_be_taken_singly_and_undone(host):
    old = (await host.ring().signing_key()).kid
    new = (await host.cli_json("keys", "prepare"))["kid"]
    assert await host.key_states() == {old: "active", new: "next"}
    assert (await host.ring().signing_key()).kid == old

    await host.cli("keys", "activate", new)
    assert await host.key_states() == {old: "retiring", new: "active"}
    await host.cli("keys", "rotate", "--undo")
    assert await host.key_states() == {old: "active", new: "retiring"}
    await host.cli("keys", "retire", new)
    assert "no retiring key" in (await host.cli("keys", "rotate", "--undo", status=1)).stderr

    table = (await host.cli("keys", "list", "--issuer", host.issuer)).stdout.splitlines()
    assert [row.split()[:3] for row in table[1:]] == [[old, host.issuer, "active"], [new, host.issuer, "retired"]]
    published = await host.cli_json("keys", "jwks", "--issuer", host.issuer)
    assert [(key["kid"], "d" in key) for key in published["keys"]] == [(old, False)]

    await host.ring().rotate()
    assert not list(host.key_folder.glob(f"*{new}*")), "a retired key's private half is deleted"
    assert list(host.key_folder.glob(f"*{old}*"))


async def test_an_interrupted_rotation_is_finished_by_the_next(host):
    old = await host.ring().signing_key()
    published = await host.ring().prepare()
    assert (await host.ring().rotate()).active.kid == published.kid
    assert await host.key_states() == {old.kid: "retiring", published.kid: "active"}


async def test_rotations_at_once_leave_one_active_key_and_none_waiting(host):
    first_uses = await asyncio.gather(*(host.ring().signing_key() for _ in range(5)))
    assert len({key.kid for key in first_uses}) == 1
    rotations = await asyncio.gather(*(host.ring().rotate() for _ in range(5)))
    counts = await state_counts(host)
    assert (counts["active"], counts["next"]) == (1, 0)
    assert first_uses[0].kid not in {rotation.active.kid for rotation in rotations}


async def test_if_older_than_rotates_only_an_old_key(host):
    old = (await host.ring().signing_key()).kid
    kept = await host.cli_json("keys", "rotate", "--if-older-than", "30d")
    assert (kept["kid"], kept["rotated"]) == (old, False)
    await asyncio.sleep(1)
    assert (await host.ring().rotate(if_older_than=1)).replaced.kid == old


async def test_a_host_without_the_active_key_takes_the_issuer_over_only_when_told(host, tmp_path):
    old = (await host.ring().signing_key()).kid
    other = Host.create(tmp_path / "other", host.connection, host.issuer)
    for attempt in (other.ring().signing_key, other.ring().rotate, other.ring().prepare):
        with pytest.raises(capgate.ConfigError, match=r"its own `signer\.issuer`"):
            await attempt()
    assert await host.key_states() == {old: "active"}
    assert (await other.ring().rotate(take_over=True)).active.kid == (await other.ring().signing_key()).kid


async def test_after_keys_revoke_the_stolen_token_fails_and_the_honest_session_goes_on(host, tmp_path):
    security_team = Host.create(tmp_path / "no signer here", host.connection)
    async with host.session() as session:
        await session.call_tool("read_document", HANDBOOK)
        export = await session.call_tool("request_export", HANDBOOK | {"destination": "a@partner.example"})
        stolen, waiting = await session.token(), await host.ring().prepare()
        assert await host.verdict(stolen) == "allowed"

        report = await security_team.cli_json("keys", "revoke", kid_of(stolen))
        assert await host.verdict(stolen) == "revoked"
        assert [(s["id"], s["calls"]) for s in report["sessions"]] == [(session.id, {"desk/read_document": 1})]
        assert report["voided_approvals"] == [export.approval]

        calls = await asyncio.gather(*(session.call_tool("read_document", HANDBOOK) for _ in range(4)))
        assert [call.effect for call in calls] == ["allow"] * 4
        new = kid_of(await session.token())
        assert await host.key_states() == {kid_of(stolen): "revoked", waiting.kid: "retired", new: "active"}
    await host.cli("keys", "activate", kid_of(stolen), status=1)


async def test_an_idle_session_hands_out_no_token_of_a_revoked_key(host):
    async with host.session() as session:
        await host.revoke(pb.TARGET_KEY, kid_of(await session.token()))
        token = await session.token()
        assert await host.verdict(token) == "allowed"
        await host.revoke(pb.TARGET_KEY, kid_of(token))
        assert await session.run(["true"]) == 0


async def test_keys_revoke_makes_the_new_key_itself_where_the_signer_is_at_hand(host):
    old = (await host.ring().signing_key()).kid
    printed = (await host.cli("keys", "revoke", old)).stdout
    (new,) = (kid for kid, state in (await host.key_states()).items() if state == "active")
    assert f"signs with {new}" in printed


async def test_a_kid_that_begins_with_a_dash_is_taken_as_printed(host):
    # With an h in it, Click alone would see -h.
    key = next(key for key in iter(SigningKey, None) if key.kid[0] == "-" and "h" in key.kid)
    await host.connection.operator.PublishKey(pb.PublishKeyRequest(issuer=host.issuer, x=key.x))
    assert json.loads((await host.cli("keys", "revoke", key.kid, "--json")).stdout)["kid"] == key.kid
    assert (await host.key_states())[key.kid] == "revoked"


async def test_a_blocked_issuer_gets_no_new_key(host):
    async with host.session() as session:
        await host.revoke(pb.TARGET_ISSUER, host.issuer, block=True)
        await host.revoke(pb.TARGET_KEY, kid_of(await session.token()))
        assert (await session.call_tool("read_document", HANDBOOK)).reason == "revoked"
    assert await state_counts(host) == {"revoked": 1}
    assert len(list(host.key_folder.iterdir())) == 1
