"""`capgate.session`, as the author of an agent uses it."""

import asyncio
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import capgate
from authz.policy.model import Profile
from authz.v1 import operator_pb2 as pb
from capgate.api import _observation
from launcher.enforcement import sandbox_for
from tests.launcher.support import HANDBOOK, PROFILES, SERVERS, python
from tests.support.programs import is_alive
from tests.support.tokens import claims_of
from tests.support.waiting import eventually


def test_importing_the_package_loads_nothing_heavy_and_every_export_exists():
    script = "import sys, capgate; print(sorted({'grpc', 'mcp', 'pydantic', 'asyncio'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert all(getattr(capgate, name).__name__ == name for name in capgate.__all__)


async def test_an_embedded_session_needs_no_preparing_and_leaves_no_process(project, unforked):
    before = set(psutil.Process().children(recursive=True))
    async with capgate.session(config=project / "capgate.yaml", profile="support", tickets=["T-100"]) as session:
        started = set(psutil.Process().children(recursive=True)) - before
        tools = {tool.name: tool for tool in await session.list_tools()}
        allowed = await session.call_tool("read_ticket", {"ticket_id": "T-100"})
        denied = await session.call_tool("read_ticket", {"ticket_id": "T-200"})
        pending = await session.call_tool("request_export", HANDBOOK | {"destination": "a@partner.example"})

    assert set(tools) == {"read_document", "read_ticket", "add_ticket_note", "request_export"}
    assert tools["read_ticket"].description and tools["read_ticket"].input_schema["required"] == ["ticket_id"]
    assert [(each.effect, each.reason, each.is_error, bool(each.approval)) for each in (allowed, denied, pending)] == [
        ("allow", "allowed", False, False),
        ("deny", "ticket_out_of_scope", True, False),
        ("pending", "approval_required", True, True),
    ]
    assert "T-100" in allowed.text and "nothing was done" in denied.text
    assert await session.summary() == capgate.Summary(session.id, "ended", 1, 1, 1, {})
    assert started and not any(map(is_alive, started))
    with pytest.raises(capgate.Refused, match="has ended"):
        await session.call_tool("read_ticket", {"ticket_id": "T-100"})


async def test_a_session_that_ends_in_an_exception_kills_its_token(host):
    with pytest.raises(ZeroDivisionError):
        async with host.session() as session:
            token = await session.token()
            assert await host.verdict(token) == "allowed"
            raise ZeroDivisionError
    assert await host.verdict(token) == "revoked"


@pytest.mark.parametrize(
    ("grant", "message"),
    [
        ({"profile": "suport"}, 'Did you mean "support"'),
        ({"tools": ["desk/read_docment"]}, 'Did you mean "desk/read_document"'),
        ({"tools": ["desk/edit_draft"]}, "can only narrow"),
        ({"tickets": "T-100"}, "must be a list"),
        ({"tickets": [100]}, "cannot be a ticket"),
        ({"tickets": [""]}, "cannot be a ticket"),
        ({"principal": "alice\n"}, "cannot be a principal"),
        ({"principal": "\udcff"}, "cannot be a principal"),
        ({"context": {"a": {"b": 1}}}, "each value must be"),
        ({"context": {"a": float("nan")}}, "each value must be"),
        ({"context": {"a": "x" * 70_000}}, "the limit is 65,536"),
    ],
)
async def test_a_mistaken_grant_is_named(host, grant, message):
    with pytest.raises(capgate.CapgateError, match=message):
        async with host.session(**grant):
            pass


@pytest.mark.parametrize(
    "section",
    ["signer: {foldr: a}", "model: {ur: a}", "store: 5", "audit: {snc: os}", "http: {hots: a}", "forbid: [{nme: a}]"],
)
async def test_a_mistake_in_any_section_stops_the_start(project, section):
    (project / "capgate.yaml").write_text(f"{SERVERS}{section}\n{PROFILES}")
    with pytest.raises(capgate.ConfigError, match=r"capgate\.yaml:4: " + section.partition(":")[0]):
        async with capgate.session(config=project / "capgate.yaml", profile="support"):
            pass


async def test_no_tools_means_none_and_context_reaches_the_policy(host):
    async with host.session(tools=[]) as session:
        assert await session.list_tools() == []
    async with host.session("personal", context={"document": HANDBOOK["path"]}) as session:
        assert (await session.call_tool("read_document", HANDBOOK)).effect == "allow"
        assert (await session.call_tool("read_document", {"path": "drafts/reply.txt"})).effect == "deny"


async def test_the_host_starts_turns_and_counts_model_requests(host):
    async with host.session("chat") as session:
        await session.start_turn(chosen=[HANDBOOK["path"]])
        await session.count_model_request()
        with pytest.raises(capgate.BudgetExhausted):
            await session.count_model_request()
        reasons = [(await session.call_tool("read_document", HANDBOOK)).reason for _ in range(2)]
        assert reasons == ["allowed", "budget_exhausted"]

        with pytest.raises(capgate.ConfigError, match="list of JSON values"):
            await session.start_turn(chosen=HANDBOOK["path"])
        await session.start_turn()
        await session.count_model_request()
        assert (await session.call_tool("read_document", HANDBOOK)).reason == "argument_not_allowed"
        with pytest.raises(capgate.BudgetExhausted):
            await session.start_turn()
    assert (await session.summary()).budgets["turns"] == capgate.BudgetUse(2, 2)


async def test_what_the_api_cannot_enforce_is_refused(host):
    async with host.session("boxed") as boxed, boxed.delegate(profile="reader") as child:
        for session in (boxed, child):
            with pytest.raises(capgate.ConfigError, match='"boxed" has `sandbox`'):
                await session.call_tool("read_document", HANDBOOK)
            with pytest.raises(capgate.ConfigError, match='"boxed" has `sandbox`'):
                await session.token()
    async with host.session("metered") as metered:
        with pytest.raises(capgate.ConfigError, match="`model:` section"):
            await metered.run(python("pass"))


async def test_a_child_has_at_most_what_its_parent_has(host):
    async with host.session(tickets=["T-100", "T-101"], context={"customer": "c1"}) as parent:
        async with parent.delegate(tickets=["T-101"], tools=["desk/add_ticket_note"]) as child:
            assert claims_of(await child.token())["context"] == {"customer": ["c1"]}
            assert [tool.name for tool in await child.list_tools()] == ["add_ticket_note"]
            before = host.desk_contents()
            assert (await child.call_tool("add_ticket_note", {"ticket_id": "T-100", "note": "x"})).effect == "deny"
            assert host.desk_contents() == before
            assert (await child.call_tool("add_ticket_note", {"ticket_id": "T-101", "note": "x"})).effect == "allow"
            for more in ({"tickets": ["T-100"]}, {"tools": ["desk/read_ticket"]}):
                with pytest.raises(capgate.Refused, match="cannot pass it on"):
                    async with child.delegate(**more):
                        pass

        # `reader` would read anything, and edit.
        async with parent.delegate(profile="reader") as reader:
            assert [tool.name for tool in await reader.list_tools()] == ["read_document"]
            secret = await reader.call_tool("read_document", {"path": "private/customer-secrets.txt"})
            assert secret.reason == "argument_not_allowed"
        assert (await parent.call_tool("read_document", HANDBOOK)).effect == "allow"


@pytest.mark.parametrize(
    ("child", "parent", "mounts"),
    [
        (False, {"read": ["a"], "write": ["b"]}, (["a"], ["b"])),
        ({"write": ["./b/"]}, {"write": ["b"]}, ([], ["./b/"])),
        ({"read": ["a"], "write": ["b"]}, False, (["a"], ["b"])),
        ({"read": ["a", "x"], "write": ["b", "c", "y"]}, {"read": ["b"], "write": ["a", "c"]}, (["a", "b"], ["c"])),
    ],
)
def test_a_childs_sandbox_is_no_wider_than_its_parents(child, parent, mounts):
    sandbox = sandbox_for((Profile.model_validate({"tools": {}, "sandbox": each}) for each in (child, parent)), Path)
    assert (sandbox.read, sandbox.write) == mounts


def test_a_childs_sandbox_runs_as_its_parents_user():
    line = (Profile.model_validate({"tools": {}, "sandbox": each}) for each in ({"user": "deploy"}, True))
    assert sandbox_for(line, Path).user == "nobody"


async def test_a_child_spends_its_parents_budget_and_ends_with_it(host):
    async with host.session("reader") as parent:
        async with parent.delegate() as child:
            assert (await child.call_tool("read_document", HANDBOOK)).effect == "allow"
        reasons = [(await parent.call_tool("read_document", HANDBOOK)).reason for _ in range(2)]
        assert reasons == ["allowed", "budget_exhausted"]
        minted = await host.cli("token", "mint", "--parent", "-", input=await parent.token())
        assert await host.verdict(minted.stdout.strip()) == "allowed"
    assert await host.verdict(minted.stdout.strip()) == "revoked"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (
            {"content": [{"type": "text", "text": "a"}, {"type": "image", "mimeType": "image/png"}]},
            "a\n[image image/png]",
        ),
        ({"content": [{"type": "resource", "resource": {"uri": "x:y", "text": "b"}}]}, "b"),
        ({"content": [{"type": "resource_link", "uri": "x:y"}]}, "[resource_link x:y]"),
        ({"content": [], "structuredContent": {"é": 1}}, '{"é": 1}'),
    ],
)
def test_an_observations_text_covers_every_kind_of_content(result, text):
    decision = {"effect": "allow", "reason": "allowed", "id": "d-1"}
    assert _observation(result | {"_meta": {"capgate/decision": decision}}).text == text


async def test_a_sub_agent_that_is_still_at_work_is_stopped_when_its_parent_ends(host):
    async def sub_agent(parent):
        async with parent.delegate() as child:
            await child.call_tool("read_document", HANDBOOK)
            await child.run(["sh", "-c", "echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 300"], cwd=host.folder)

    async with host.session() as parent:
        at_work = asyncio.create_task(sub_agent(parent))
        await eventually((host.folder / "pid").exists)
        process = psutil.Process(int((host.folder / "pid").read_text()))
    assert not is_alive(process)
    with pytest.raises(capgate.Refused, match="has ended"):
        await at_work


async def test_a_host_reads_what_became_of_its_own_sessions_request(host):
    async with host.session() as session, host.session() as other:
        id = (await session.call_tool("request_export", HANDBOOK | {"destination": "a@partner.example"})).approval
        assert await session.approval(id) == capgate.ApprovalStatus(id, "pending", None, "")
        with pytest.raises(capgate.Refused, match="made no request"):
            await other.approval(id)
    await host.connection.operator.Reject(pb.RejectRequest(id=id, reason="Not to them."))
    assert await session.approval(id) == capgate.ApprovalStatus(id, "rejected", None, "Not to them.")


async def test_attributes_are_signed_into_a_token_and_into_a_sub_agents(host):
    attributes = {"groups": ["support"], "manager": "bob"}
    async with host.session(attributes=attributes) as session, session.delegate() as child:
        assert [claims_of(await each.token())["attributes"] for each in (session, child)] == [attributes] * 2
    with pytest.raises(capgate.ConfigError, match='Attribute "team"'):
        async with host.session(attributes={"team": {"name": "a"}}):
            pass


async def test_an_embedded_session_warns_of_a_rule_that_cannot_work(project, caplog):
    config = project / "capgate.yaml"
    config.write_text(SERVERS + "profiles: {p: {tools: {desk/read_document: {args: {path: {none_of: [1]}}}}}}")
    async with capgate.session(config=config, profile="p"):
        [record] = caplog.records
    assert record.levelname == "WARNING" and "profiles.p.tools.desk/read_document.args.path" in record.message
