"""explain, replay and suggest, on what a real authz has recorded."""

import asyncio
from types import SimpleNamespace

import pytest

from authz.client.policy import apply_policy
from authz.client.wire import OUTCOMES
from authz.config.file import Config
from authz.config.yamlparse import parse_yaml
from authz.formats import ijson
from authz.policy.policy import Policy
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import NotFound, Refused
from authz.vocabulary.reasons import Effect, Outcome
from capgate.policy import unknowns
from capgate.policy.explain import TypedCall, explain_call, explain_decision, state_of
from capgate.policy.loading import pins_of
from capgate.policy.log_replay import BEFORE_POLICY, NO_LONGER_WITHHELD
from capgate.policy.observed import observed
from capgate.policy.recording import Recording, Selection
from capgate.policy.replay import replay
from capgate.policy.staging import Stage
from capgate.policy.suggest import suggest
from capgate.yamltext import block
from tests.policy_tools.support import SERVERS, policy, policy_json, with_tools, write_project
from tests.support import cli
from tests.support.authz import running_authz
from tool_server.files.resolver import WITHHELD

POLICY = """
profiles:
  p:
    budget: {calls: 40}
    tools:
      billing/refund:
        args: {amount: {max: 100, otherwise: ask}}
        limits: [{sum: amount, max: 300, per: ticket}]
      desk/request_export: {approval: {deferred: true}}
      files/read_file: {args: {path: {path: ['a/**']}}}
      web/*: {when: "principal.id != 'mallory'"}
      web/search: {marks: [untrusted]}
      web/fetch: {args: {id: [{seen_in: {tool: web/search, field: hits.id}}, chosen]}}
      web/send:
        args: {to: any, body: {max_length: 50}}
        approval: {when: "'untrusted' in session.labels"}
        redact: [body]
  reader:
    tools: {web/search: {}}
"""
AWKWARD = "** {ticket}\n# a: b\u202e"
MAIL, EXPORT = {"to": "a@example.com", "body": "secret"}, {"path": "a", "destination": "b"}


@pytest.fixture(scope="module")
async def log(tmp_path_factory):
    """Three sessions and two versions of the policy. `ids` has each decision by name."""
    folder = tmp_path_factory.mktemp("recorded")
    config, ids = Config(write_project(folder, POLICY)), {}
    async with running_authz(config.path, pins_of(config)) as authz:

        async def call(name, token, tool, arguments, effect, **fields):
            decision = await authz.check(token, tool, arguments, **fields)
            assert decision.effect == effect, (name, decision)
            ids[name] = decision.id
            return decision

        alice = await authz.mint("p", sid="s-alice", sub="alice", tickets=["T-1"])
        bob = await authz.mint("p", sid="s-bob", sub="bob", tickets=["T-1"])
        child = await authz.mint("reader", sid="s-child", sub="alice", tickets=["T-1"], parent="s-alice")
        await call("clean mail", alice, "web/send", MAIL, "allow")
        await call("not granted", alice, "billing/tag", {}, "deny")
        await call("search", alice, "web/search", {"query": "q"}, "allow")
        result = ijson.dump({"hits": [{"id": "h1"}]})
        report = decision_pb2.ReportOutcomeRequest(id=ids["search"], outcome=OUTCOMES.to_wire[Outcome.DONE])
        report.result_json = result
        await authz.connection.decisions.ReportOutcome(report)
        await authz.operator.StartTurn(pb.StartTurnRequest(session="s-alice", chosen_json=b'["h1"]'))
        await call("fetch", alice, "web/fetch", {"id": "h1"}, "allow")
        await call("child", child, "web/search", {"query": AWKWARD}, "allow")
        await authz.approve((await call("marked mail", alice, "web/send", MAIL, "pending")).approval)
        await call("approved mail", alice, "web/send", MAIL, "allow")
        await authz.approve((await call("big refund", bob, "billing/refund", {"amount": 250}, "pending")).approval)
        await call("approved refund", bob, "billing/refund", {"amount": 250}, "allow")
        await call("small refund", alice, "billing/refund", {"amount": 40}, "allow")
        await call("over the limit", alice, "billing/refund", {"amount": 20}, "deny")
        export = await call("export", alice, "desk/request_export", EXPORT, "pending")
        await authz.approve(export.approval)
        await call("release", "", "desk/request_export", EXPORT, "allow", claim=export.approval)
        files = decision_pb2.Files(root="/project", arguments=["path"])
        await call("file", alice, "files/read_file", {"path": "/project/a/b"}, "allow", files=files)
        await call("malformed", alice, "web/search", b"{", "deny")

        config = Config(write_project(folder, POLICY.replace("max: 300", "max: 1000")))
        await apply_policy(authz.connection, config, pins_of(config))
        await call("under version 2", alice, "billing/refund", {"amount": 20}, "allow")
        await authz.operator.EndSession(pb.EndSessionRequest(session="s-bob"))
        await call("after the end", bob, "billing/refund", {"amount": 1}, "deny")
        recording = await Recording.open(authz.connection)
        yield SimpleNamespace(folder=folder, ids=ids, recording=recording, stage=Stage(config), pins=pins_of(config))


async def replayed(log, candidate, **selection):
    """The flips and the unjudged calls, by name."""
    sections = parse_yaml(candidate, "candidate")[0]
    result = await replay(log.recording, log.stage, Policy(sections, log.pins), Selection(**selection))
    names = {id: name for name, id in log.ids.items()}
    flips = {names[call.id]: (flip.after, flip.rule) for flip, calls in result.flips.items() for call in calls}
    return flips | {names[call.id]: why for why, calls in result.unjudged.items() for call in calls}


async def test_explain_reproduces_every_decision_under_the_policy_and_state_of_its_time(log):
    for name, id in log.ids.items():
        explanation = await explain_decision(log.recording, log.stage, id)
        if name == "after the end":
            assert explanation.rerun.doubt == BEFORE_POLICY
        else:
            assert (name, explanation.rerun.doubt) == (name, "")
            verdict, record = explanation.rerun.judgement.verdict, explanation.record
            assert (name, verdict.reason, verdict.rule) == (name, record.reason, record.rule)
    over = await explain_decision(log.recording, log.stage, log.ids["over the limit"])
    assert (over.policy.version, over.rerun.judgement.trace[-1].value) == (1, "310")
    assert [(edit.before, edit.after) for edit in over.remedy().edits] == [(300, 310)]
    with pytest.raises(NotFound):
        await explain_decision(log.recording, log.stage, "")


async def test_a_typed_call_in_a_recorded_session_has_its_memory(log):
    state, in_force = await state_of(log.recording, log.stage, "s-alice"), await log.recording.versions.get(2)
    explanation = explain_call(in_force, log.stage, state, "s-alice", TypedCall("web/send", MAIL, {}), 0)
    assert explanation.rerun.judgement.verdict.effect is Effect.PENDING


REFUND, SEND = "profiles.p.tools.billing/refund", "profiles.p.tools.web/send"
ROOMY = {"over the limit": ("allow", f"{REFUND}.limits.0")}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max: 1000", "max: 1000", ROOMY),
        ("max: 1000", "max: 300", {"under version 2": ("deny", f"{REFUND}.limits.0")}),
        # The call that no longer waits is counted once, though it was recorded twice.
        ("max: 100, other", "max: 250, other", ROOMY | {"big refund": ("allow", f"{REFUND}.args.amount.max")}),
        (
            "marks: [untrusted]",
            "marks: [other]",
            ROOMY | {"marked mail": ("allow", f"{SEND}.approval")},
        ),
        (
            "{deferred: true}",
            "{deferred: true, approvers: [nobody]}",
            ROOMY | {"release": ("deny", "profiles.p.tools.desk/request_export.approval")},
        ),
        (
            "  reader:",
            "      billing/tag: {}\n  reader:",
            ROOMY | {"not granted": ("allow", "profiles.p.tools.billing/tag")},
        ),
        (
            "max_length: 50",
            "max_length: 5",
            ROOMY | dict.fromkeys(("clean mail", "marked mail", "approved mail"), unknowns.REDACTED),
        ),
        ("field: hits.id", "field: hits.url", ROOMY | {"fetch": unknowns.NO_RESULT}),
    ],
)
async def test_replay_reports_what_would_flip_and_what_it_cannot_judge(log, old, new, expected):
    candidate = POLICY.replace("max: 300", "max: 1000")
    assert old in candidate
    assert await replayed(log, candidate.replace(old, new)) == expected


async def test_replay_of_one_session_counts_what_others_spent_and_covers_its_sub_agents(log):
    tighter = POLICY.replace("max: 300", "max: 260").replace("{web/search: {}}", "{}")
    assert (await replayed(log, tighter, sessions=("s-alice",))).keys() == {"small refund", "under version 2", "child"}
    assert await replayed(log, tighter, principal="bob") == {}


async def test_suggest_narrows_and_keeps_the_safeguards(log):
    suggestion = await suggest(log.recording, log.stage, Selection())
    flips = await replayed(log, "\n".join(block(suggestion.sections)))
    assert flips == {"over the limit": ("allow", f"{REFUND}.limits.0")}
    assert [note.split()[0] for note in suggestion.notes] == [f"{REFUND}.limits"]

    tools = suggestion.sections["profiles"]["p"]["tools"]
    assert tools["billing/refund"]["args"] == {"amount": [{"max": 100, "otherwise": "ask"}, {"min": 20, "max": 250}]}
    assert tools["web/search"] == {
        "args": {"query": {"any_of": [{"equals": "q"}, {"pattern": "\\*\\* \\{ticket\\}\n# a: b\u202e"}]}},
        "when": "principal.id != 'mallory'",
        "marks": ["untrusted"],
    }
    assert tools["web/send"]["args"] == {"to": {"equals": MAIL["to"]}, "body": {"max_length": 50}}
    assert tools["files/read_file"] == {"args": {"path": {"path": ["a/b"]}}}
    assert tools["web/send"]["redact"] == ["body"]
    with pytest.raises(Refused, match="no allowed call"):
        await suggest(log.recording, log.stage, Selection(principal="nobody"))


@pytest.mark.long
def test_for_the_demos_session_suggest_gives_a_profile_on_which_replay_flips_no_allowed_call(tmp_path):
    folder, new = tmp_path / "demo", tmp_path / "new.yaml"
    cli.capgate(tmp_path, "demo", "--keep", folder)
    suggested = policy(folder, "suggest").stdout
    assert "path: {equals: public/handbook.txt}" in suggested
    new.write_text(suggested, encoding="utf-8")
    report = policy_json(folder, "replay", new)
    assert report["calls"] > 3
    assert report["unjudged"] == []
    assert [flip for flip in report["flips"] if flip["before"] == "allow"] == []

    new.write_text(suggested.replace("handbook", "other"), encoding="utf-8")
    shown = policy(folder, "replay", new, "--strict", status=1).stdout
    heading, first_call = shown.splitlines()[:2]
    assert heading.startswith("allow -> deny: profiles.support.tools.")
    explained = policy_json(folder, "explain", first_call.split()[0])
    assert (explained["effect"], explained["remedy"], explained["notes"]) == ("allow", None, [])
    assert "public/handbook.txt" in [check["value"] for check in explained["checks"]]


async def test_replay_knows_the_prompts_results_and_attributes_of_a_session(tmp_path):
    written = """
    profiles:
      p:
        when: principal.team == 'north'
        tools:
          web/search: {}
          web/send: {args: {to: {any_of: [typed, {seen_in: {tool: web/search, when: args.query == 'team'}}]}}}
    """
    config = Config(write_project(tmp_path, written))
    async with running_authz(config.path, pins_of(config)) as authz:
        token = await authz.mint("p", sid="s-1", attributes={"team": "north"})
        for query in ("team", "spam"):
            search = await authz.check(token, "web/search", {"query": query})
            report = decision_pb2.ReportOutcomeRequest(id=search.id, outcome=OUTCOMES.to_wire[Outcome.DONE])
            report.result_json = ijson.dump([f"Ask {query}@a.example."])
            await authz.connection.decisions.ReportOutcome(report)
        await authz.operator.StartTurn(pb.StartTurnRequest(session="s-1", prompt="Mail bob@a.example!"))
        recording, stage = await Recording.open(authz.connection), Stage(config)
        for name, effect in (("team", "allow"), ("bob", "allow"), ("spam", "deny")):
            decision = await authz.check(token, "web/send", {"to": f"{name}@a.example"})
            judgement, doubt, _ = (await explain_decision(recording, stage, decision.id)).rerun
            assert (decision.effect, judgement.verdict.effect, doubt) == (effect, effect, "")


async def test_replay_judges_paths_deny_and_names_the_servers_with_other_changes(tmp_path):
    def written(deny, more=""):
        servers = SERVERS.replace("paths]}", f"paths], deny: [{deny}]}}{more}")
        return servers + with_tools("files/read_file: {}, files/read_many: {redact: [paths]}")

    config = Config(write_project(tmp_path, "", written("'*.pem'")))
    root, refusal = tmp_path / "project", {"reason": "REASON_ARGUMENT_NOT_ALLOWED", "message": f"It {WITHHELD}."}
    files = decision_pb2.Files(root=str(root), arguments=["path", "paths"])
    async with running_authz(config.path, pins_of(config)) as authz:
        token = await authz.mint("p")
        for name, more in (("notes/plan.md", {}), ("a.md", {}), ("a.pem", {"refusal": refusal})):
            await authz.check(token, "files/read_file", {"path": str(root / name)}, files=files, **more)
        await authz.check(token, "files/read_many", {"paths": [str(root / "notes/b.md")]}, files=files)

    async def report(text):
        (new := tmp_path / "elsewhere/new.yaml").parent.mkdir(exist_ok=True)
        new.write_text(text)
        found = await asyncio.to_thread(policy_json, tmp_path, "replay", new)
        changed = [each["rule"] for each in found["flips"]] + [each["why"] for each in found["unjudged"]]
        return found["unchanged"], changed, found["servers_not_replayed"]

    assert await report(written("'*.pem'", ", timeout: 5s")) == (4, [], ["files"])
    assert await report(written("'notes/**'")) == (
        1,
        ["servers.files.paths.deny.0", NO_LONGER_WITHHELD, unknowns.REDACTED],
        [],
    )


async def test_erased_calls_are_still_found_by_their_ticket_and_their_parent(tmp_path):
    config = Config(
        write_project(tmp_path, "profiles: {p: {mode: observe, tools: {web/search: {approval: required}}}}")
    )
    async with running_authz(config.path, pins_of(config)) as authz:
        for id, ticket, more in (("s-1", "T-1", {}), ("s-2", "T-1", {"parent": "s-1"}), ("s-3", "T-2", {})):
            await authz.check(await authz.mint("p", sid=id, tickets=[ticket], **more), "web/search", {"query": "q"})
        await authz.operator.EraseAudit(pb.EraseAuditRequest(ticket="T-1"))
        recording, stage = await Recording.open(authz.connection), Stage(config)
        for selection in (Selection(ticket="T-1"), Selection(sessions=("s-1",))):
            assert (await observed(recording, stage, selection)).erased == 2
            assert (await replay(recording, stage, await recording.versions.get(1), selection)).calls == 2
