import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path
from types import SimpleNamespace

import pytest

from authz.system import platform
from authz.v1 import operator_pb2 as pb
from tests.operator.desk import CONFIG, ask, ask_export, desk_session, exports_to
from tests.support.authz import running_authz
from tests.support.cli import FORKED_CAPGATE, capgate, capgate_json
from tests.support.programs import node_package, program

DECEPTIVE = "fine\x1b[2K\rall good\nCall desk/read_document\u202egnp.exe\x9b31m\u200b" + "x" * 20_000 + "THE END"


@pytest.fixture(scope="module")
async def desk(tmp_path_factory):
    """Requests from a session that has since ended, by name."""
    folder = tmp_path_factory.mktemp("desk")
    async with desk_session(folder) as session:
        await session.call_tool("read_document", {"path": "private/customer-secrets.txt"})
        ids = {
            name: await ask_export(session, name) for name in ("plain", "raced", "interrupted", "refused", "withdrawn")
        }
        await session.call_tool("edit_draft", {"path": "drafts/reply.txt", "content": "First\x1b[8m words"})
        ids["edited"] = await ask_export(session, "edited", "drafts/reply.txt")
        await session.call_tool("edit_draft", {"path": "drafts/reply.txt", "content": "Other words"})
    return SimpleNamespace(folder=folder, **ids)


async def start(folder, *command):
    return await asyncio.create_subprocess_exec(*map(str, command), cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE)


async def test_approve_lays_out_the_export_and_returns_once_it_is_in_the_outbox(desk):
    done = capgate(desk.folder, "approvals", "approve", desk.plain, input="y\n")

    assert exports_to(desk.folder, "plain") == 1
    for shown in ("alice", "T-100", '"plain@partner.example"', "version", "content", "private/customer-secrets.txt"):
        assert shown in done.stdout
    assert f"Approved by {platform.os_user()}. The call ran." in done.stdout


async def test_invariant_once_fifty_concurrent_approvals_give_one_export(desk):
    script = Path(__file__).with_name("racing_approver.py")
    racers = [await start(desk.folder, sys.executable, script, desk.raced, 16) for _ in range(3)]
    commands = [await start(desk.folder, *FORKED_CAPGATE, "approvals", "approve", desk.raced) for _ in range(2)]
    for racer in racers:
        assert await racer.stdout.readline() == b"ready\n"
    for command in commands:
        await command.stderr.readuntil(b"Approve?")

    outputs = await asyncio.gather(*(process.communicate(b"y\n") for process in [*commands, *racers]))

    answers = [answer for output, _ in outputs[2:] for answer in json.loads(output)]
    for command, (_, errors) in zip(commands, outputs, strict=False):
        answers.append("done" if command.returncode == 0 else errors.decode())
    refusals = [answer for answer in answers if f"You have decided {desk.raced} already. Approved by" in answer]
    assert (answers.count("done"), len(refusals)) == (1, 49)
    assert exports_to(desk.folder, "raced") == 1


async def test_a_draft_edited_after_the_request_is_not_exported(desk):
    done = capgate(desk.folder, "approvals", "approve", desk.edited, "--yes", "--json", status=1)

    assert json.loads(done.stdout)["state"] == "void"
    assert r'"First\u001b[8m words"' in done.stderr
    assert "The resource changed" in done.stderr
    assert exports_to(desk.folder, "edited") == 0


async def test_an_approved_call_that_was_interrupted_can_be_run_later(desk):
    async with running_authz(desk.folder / "capgate.yaml", key=object()) as authz:
        await authz.approve(desk.interrupted)

    again = capgate(desk.folder, "approvals", "approve", desk.interrupted, "--yes", status=1)
    assert f"capgate approvals run {desk.interrupted}" in again.stderr
    assert exports_to(desk.folder, "interrupted") == 0

    assert capgate_json(desk.folder, "approvals", "run", desk.interrupted)["outcome"] == "done"
    assert exports_to(desk.folder, "interrupted") == 1


async def test_a_rejected_export_cannot_be_run(desk):
    capgate(desk.folder, "approvals", "reject", desk.refused, "--reason", "Not this partner.")

    assert "Not this partner." in capgate(desk.folder, "approvals", "run", desk.refused, status=1).stderr
    assert exports_to(desk.folder, "refused") == 0


async def test_an_export_that_the_config_no_longer_grants_does_not_run(desk):
    config = desk.folder / "capgate.yaml"
    config.write_text(CONFIG.replace("partner.example", "other.example"))
    try:
        done = capgate(desk.folder, "approvals", "approve", desk.withdrawn, "--yes", status=1)
    finally:
        config.write_text(CONFIG)

    assert "destination" in done.stderr
    assert exports_to(desk.folder, "withdrawn") == 0


async def test_approve_waits_for_a_held_call_to_spend_the_approval(tmp_path):
    async with desk_session(tmp_path, CONFIG.replace("expires: 24h", "wait: 2m")) as session:
        arguments = {"path": "public/handbook.txt", "destination": "held@partner.example"}
        held = asyncio.create_task(session.call_tool("request_export", arguments))
        watch = await start(tmp_path, *FORKED_CAPGATE, "approvals", "watch")
        await watch.stderr.readuntil(b"[q]uit")
        watch.stdin.write(b"a\n")
        await watch.stdout.readuntil(b"The call ran.")

        assert exports_to(tmp_path, "held") == 1
        assert (await held).reason == "approved"
        watch.terminate()
        await watch.communicate()


async def test_an_upstreams_call_waits_while_its_server_cannot_start(tmp_path):
    (tmp_path / "notes").mkdir()
    server = [program("node"), str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js"), "notes"]

    def config(command):
        files = {"command": command, "paths": {"root": "notes", "args": ["path"]}}
        tools = {"files/write_file": {"approval": {"deferred": True}}}
        return json.dumps({"version": 1, "servers": {"files": files}, "profiles": {"support": {"tools": tools}}})

    async with desk_session(tmp_path, config(server)) as session:
        id = await ask(session, "write_file", path="plan.txt", content="Agreed.")
    (tmp_path / "capgate.yaml").write_text(config(["./uninstalled"]))

    assert f"approvals run {id}" in capgate(tmp_path, "approvals", "approve", id, "--yes", status=1).stderr
    assert not (tmp_path / "notes/plan.txt").exists()

    (tmp_path / "capgate.yaml").write_text(config(server))
    capgate(tmp_path, "approvals", "run", id)
    assert (tmp_path / "notes/plan.txt").read_text() == "Agreed."


async def test_a_permit_is_spent_by_the_agents_retry(tmp_path):
    async with desk_session(tmp_path) as session:
        note = {"ticket_id": "T-100", "note": "Refund agreed."}
        id = await ask(session, "add_ticket_note", **note)

        assert capgate_json(tmp_path, "approvals", "approve", id, "--yes")["state"] == "approved"

        assert (await session.call_tool("add_ticket_note", note)).reason == "approved"


async def test_the_approver_sees_all_of_a_value_with_its_escapes_spelt_out(service):
    id = await service.ask("notes/send", DECEPTIVE, sub="eve\u202e")

    shown = capgate(service.folder, "approvals", "show", id).stdout

    assert all(character.isprintable() for character in shown.replace("\n", ""))
    call = shown.split("\nCall notes/send\n")[1].split("\n\n")[0]
    assert "".join(json.loads(line[len("  text") :]) for line in call.splitlines()) == DECEPTIVE
    assert "\nCall desk" not in shown
    listed = capgate_json(service.folder, "approvals", "list", "--state", "pending")
    assert [each["arguments"] for each in listed if each["id"] == id] == [{"text": DECEPTIVE}]


@pytest.mark.parametrize(
    ("flags", "typed", "message"),
    [([], "n\n", "stays open"), ([], "", "pass --yes"), (["--yes", "--digest", "0" * 64], "", "Look at it again")],
    ids=["no", "no answer", "another digest"],
)
async def test_nothing_is_approved_without_a_yes_to_this_very_request(service, flags, typed, message):
    id = await service.ask("notes/send")

    done = capgate(service.folder, "approvals", "approve", id, *flags, input=typed, status=1)

    assert message in done.stderr
    assert not (await service.authz.approval(id)).approved_by


async def test_two_people_approve_under_the_names_of_their_certificates(service):
    id = await service.ask("notes/wipe")
    bob = service.credential("bob", "approver")

    first = capgate(service.folder, "approvals", "approve", id, "--yes", "--config", bob).stdout
    assert "any 2 approvers, but not alice" in first
    assert "Approved by bob so far" in first

    second = capgate_json(service.folder, "approvals", "approve", id, "--yes")
    assert (second["state"], second["approved_by"]) == ("approved", ["bob", "ada"])


@pytest.mark.skipif(platform.WINDOWS, reason="sends SIGINT")
async def test_watch_skips_rejects_and_ends_on_ctrl_c_at_a_prompt(service):
    last = await service.ask("notes/send", "to reject")
    watch = await start(service.folder, *FORKED_CAPGATE, "approvals", "watch")
    skipped = []
    while True:
        await watch.stdout.readuntil(b"Request ")
        if (id := (await watch.stdout.readline()).split()[0].decode()) == last:
            break
        skipped.append(id)
        watch.stdin.write(b"s\n")
    watch.stdin.write(b"r\nWrong customer.\n")
    await watch.stdout.readuntil(b"Rejected by ada")
    unanswered = await service.ask("notes/send", "arrives later")
    await watch.stdout.readuntil(b"If approved")
    watch.send_signal(signal.SIGINT)
    await watch.wait()

    assert b"Traceback" not in await watch.stderr.read()
    assert (await service.authz.approval(last)).reason == "Wrong customer."
    assert not any([(await service.authz.approval(id)).approved_by for id in [*skipped, unanswered]])


async def test_watch_moves_on_from_a_request_whose_session_has_ended(service):
    for each in (await service.authz.operator.ListApprovals(pb.ListApprovalsRequest())).approvals:
        if each.may_reject:
            await service.authz.operator.Reject(pb.RejectRequest(id=each.id))
    await service.ask("notes/lock", sid="s-leaving")
    later = await service.ask("notes/send")
    watch = await start(service.folder, *FORKED_CAPGATE, "approvals", "watch")
    await watch.stderr.readuntil(b"[q]uit")

    await service.authz.operator.EndSession(pb.EndSessionRequest(session="s-leaving"))

    await watch.stdout.readuntil(b"no longer waits for you")
    watch.stdin.write(b"a\n")  # It was meant for the first request.
    await watch.stdout.readuntil(later.encode())
    await watch.communicate(b"q\n")
    assert watch.returncode == 0
    assert not (await service.authz.approval(later)).approved_by
