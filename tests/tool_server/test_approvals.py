"""Permits, held calls and deferred calls, from the tool server's side."""

import asyncio

import pytest

from authz.client import DecisionClient
from authz.client.wire import plain
from authz.v1 import operator_pb2
from authz.vocabulary import limits
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually
from tests.tool_server.harness import DESK, DESK_GRANTS, STUB, decision, desk_rows, reason, received, text, wire
from tool_server.deferred import run_deferred

EXPORT = {"path": "drafts/reply.txt", "destination": "a@partner.example"}
SERVERS = DESK | {"stub": {"command": STUB, "paths": {"root": "work", "args": ["path"]}}}
WAITS = {"approval": {"wait": "5m"}}
GRANTS = DESK_GRANTS | {
    "stub/echo": {"approval": "required"},
    "stub/until": WAITS,
    "stub/look": {},
    "stub/fail": {"approval": {"wait": "5m", "expires": "1s"}},
    "stub/env": {"approval": {"wait": "1s"}},
    "stub/announce": {"approval": {"deferred": True, "wait": "5m"}},
    "stub/ask": {"approval": {"deferred": True}},
}


@pytest.fixture
async def site(make_site, tmp_path):
    (tmp_path / "work").mkdir()
    return await make_site(SERVERS, GRANTS)


async def held(site, session, tool, arguments=None):
    """A call that is being held open, and its request's id."""
    waiting = asyncio.Queue()
    call = asyncio.create_task(session.call_tool(tool, arguments, lambda *progress: waiting.put(progress)))
    *_, message = await waiting.get()
    return call, message.split()[-1].rstrip(".")


async def state(site, approval):
    return plain(await site.authz.approval(approval))["state"]


async def see_through(site, approval):
    return await run_deferred(site.config, site.authz.connection, approval)


async def test_invariant_once_fifty_retries_on_one_permit_run_the_tool_once(site):
    async with site.session() as session:
        pending = await session.call_tool("echo", {"value": 1})
        assert (decision(pending)["effect"], pending["isError"], received(site.folder)) == ("pending", True, [])
        await site.authz.approve(decision(pending)["approval"])
        results = await asyncio.gather(*(session.call_tool("echo", {"value": 1}) for _ in range(50)))
    assert sorted(map(reason, results)) == ["approval_required"] * 49 + ["approved"]
    assert len(received(site.folder)) == 1


async def test_a_held_call_reports_rising_progress_and_gives_the_real_result(site):
    async with site.session() as session, wire(session) as client:
        arguments = {"value": "go", "path": "a"}
        call = asyncio.create_task(
            client.ask("tools/call", name="until", arguments=arguments, _meta={"progressToken": 5})
        )
        (waiting, *_) = await eventually(lambda: client.notifications)
        assert reason(await session.call_tool("look", {"path": "a"})) == "allowed"  # It holds no lock meanwhile.
        await site.authz.approve(waiting["params"]["message"].split()[-1].rstrip("."))
        await eventually(lambda: client.notifications[-1]["params"]["message"] == "half")
        (site.folder / "go").touch()
        result = (await call)["result"]
    assert reason(result) == "approved" and not result.get("isError")
    progress = [note["params"]["progress"] for note in client.notifications]
    assert progress == sorted(set(progress))


async def test_a_held_call_is_resolved_afresh_when_it_is_approved(site):
    async with site.session() as session:
        call, approval = await held(site, session, "until", {"path": "a"})
        (site.folder / "work" / "a").symlink_to("b")
        await site.authz.approve(approval)
        result = await call
        assert (decision(result)["effect"], await state(site, approval)) == ("deny", "approved")
        assert "leads to another file" in text(result)
    assert received(site.folder) == []


async def test_a_rejection_reaches_a_held_call_with_its_reason(site):
    async with site.session() as session:
        call, approval = await held(site, session, "until")
        await site.authz.operator.Reject(operator_pb2.RejectRequest(id=approval, reason="Not today."))
        result = await call
    assert reason(result) == "approval_rejected" and "Not today." in text(result)
    assert received(site.folder) == []


async def test_a_held_call_whose_request_expires_says_so(site):
    async with site.session() as session:
        result = await session.call_tool("fail")
    assert decision(result)["effect"] == "deny" and "expired" in text(result)
    assert received(site.folder) == []


async def test_a_held_call_whose_token_is_no_longer_trusted_stops_waiting(site):
    async with site.session() as session:
        call, _ = await held(site, session, "until")
        session.tokens.token = SigningKey().mint()
        assert reason(await asyncio.wait_for(call, 20)) == "token_invalid"


async def test_a_session_has_only_so_many_calls_under_way(site, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_CALLS_PER_TOKEN", 2)
    async with site.session() as session:
        calls = [(await held(site, session, "until"))[0] for _ in range(2)]
        assert (reason(await session.call_tool("look")), received(site.folder)) == ("unavailable", [])
        calls.pop().cancel()
        await eventually(lambda: session.calls_under_way == 1)
        assert reason(await session.call_tool("look")) == "allowed"
    await asyncio.wait(calls)


async def test_when_the_wait_ends_or_the_client_gives_up_nothing_runs_and_the_request_stays_open(site):
    async with site.session() as session:
        timed_out = await session.call_tool("env")
        assert await state(site, decision(timed_out)["approval"]) == "pending"
        call, approval = await held(site, session, "until")
        call.cancel()
        await site.authz.approve(approval)
        await eventually(lambda: not session.calls_under_way)
        assert (await state(site, approval), received(site.folder)) == ("approved", [])
        assert reason(await session.call_tool("until")) == "approved"


@pytest.mark.parametrize("tool", ["until", "announce"])
async def test_of_two_held_calls_one_runs_and_the_other_does_not_ask_again(site, tool):
    async with site.session() as session:
        (first, approval), (second, same) = await held(site, session, tool), await held(site, session, tool)
        await site.authz.approve(approval)
        results = sorted([await first, await second], key=reason)
    assert same == approval
    assert reason(results[1]) == "approved" and "another call has used" in text(results[0])
    assert decision(results[0])["effect"] == "deny"
    assert {decision(result)["id"] for result in results} <= {record["id"] for record in await site.audit(session)}
    assert [decision(result)["approval"] for result in results] == [approval] * 2
    assert len(received(site.folder)) == 1


async def test_invariant_once_an_approved_export_outlives_its_session_and_leaves_once(site):
    async with site.session() as session:
        approval = decision(await session.call_tool("request_export", EXPORT))["approval"]
    assert await see_through(site, approval) is None
    preview = plain(await site.authz.approval(approval))["preview"]
    assert (preview["version"], preview["content"][:13]) == (1, "Dear customer")
    await site.authz.approve(approval)
    runs = await asyncio.gather(*(see_through(site, approval) for _ in range(4)))
    assert [run.outcome for run in runs if run and run.decision.effect == "allow"] == ["done"]
    assert desk_rows(site.folder, "SELECT content, destination FROM outbox") == [
        (preview["content"], "a@partner.example")
    ]
    assert "done" in [record["outcome"] for record in await site.audit(session)]


async def test_a_draft_edited_between_request_and_approval_is_not_exported(site):
    async with site.session() as session:
        approval = decision(await session.call_tool("request_export", EXPORT))["approval"]
        await session.call_tool("edit_draft", {"path": EXPORT["path"], "content": "The secrets."})
    await site.authz.approve(approval)
    run = await see_through(site, approval)
    assert (run.decision.effect, run.outcome, await state(site, approval)) == ("deny", "not_run", "void")
    assert desk_rows(site.folder, "SELECT * FROM outbox") == []


async def test_a_deferred_call_waits_for_its_upstream_and_is_void_if_its_path_has_moved(site):
    async with site.session() as session:
        kept, moved = [decision(await session.call_tool("ask", {"path": name}))["approval"] for name in "ab"]
    await site.authz.approve(kept)
    await site.authz.approve(moved)
    (site.folder / "work" / "b").symlink_to("c")
    await see_through(site, moved)
    (site.folder / "refuse-to-start").touch()
    assert (await see_through(site, kept)).decision.reason == "unavailable"
    assert (await state(site, kept), await state(site, moved), received(site.folder)) == ("approved", "void", [])
    (site.folder / "refuse-to-start").unlink()
    assert (await see_through(site, kept)).outcome == "done"
    assert [call["arguments"] for call in received(site.folder)] == [{"path": str(site.folder / "work" / "a")}]


async def test_a_held_call_that_another_tool_server_beats_to_it_says_so(site, monkeypatch):
    async with site.session() as session:
        call, approval = await held(site, session, "announce")
        check = DecisionClient.check

        async def beaten(client, request):
            monkeypatch.setattr(DecisionClient, "check", check)
            await site.authz.check("", request.tool, request.arguments_json, claim=approval)
            return await check(client, request)

        monkeypatch.setattr(DecisionClient, "check", beaten)
        await site.authz.approve(approval)
        assert "another call has used" in text(await call)
    assert received(site.folder) == []
