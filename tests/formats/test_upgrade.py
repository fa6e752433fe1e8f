"""The steps of docs/upgrading.md, from the released commit, while its tool server goes on calling."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_decision_id
from tests.faults.cluster import Cluster
from tests.faults.desk import call_tool, decision_of, desk_rows
from tests.support.programs import ROOT, missing, peer_environment, program
from tests.support.waiting import eventually

RELEASED = "de00766"
CONFIG = """\
version: 1
authz: {address: ["unix:0.sock", "unix:1.sock"], timeout: 1m}
servers:
  desk: {builtin: desk, database: desk.db}
profiles:
  support:
    ttl: 1h
    tools:
      desk/add_ticket_note: {}
      desk/read_document:
        limits: [{max: 21}]
      desk/read_ticket:
        limits: [{max: 20, per: ticket, window: 1d}]
      desk/edit_draft:
        limits: [{max: 3, per: principal, window: 1d}]
      desk/request_export:
        args:
          path: {seen_in: {tool: desk/read_document, field: path}}
          destination: any
        approval: {deferred: true}
"""
MINT = ("token", "mint", "--profile", "support", "--ticket", "T-100", "--principal")
HANDBOOK = "public/handbook.txt"
DRAFT = {"path": "drafts/reply.txt", "content": "Dear customer"}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables under which this Python runs the released commit."""
    archive = subprocess.run([program("git"), "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        shallow = subprocess.run(["git", "rev-parse", "--is-shallow-repository"], cwd=ROOT, capture_output=True)
        if shallow.stdout.strip() == b"true":
            pytest.skip(f"needs the released commit {RELEASED} (git fetch --unshallow)")
        missing(f"the released commit {RELEASED}, which this clone lacks")
    [packages] = peer_environment("released").parent.glob("lib/*/site-packages")
    source = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(source)
    return os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{packages}"}


class Site(Cluster):
    """A folder in which commands of both releases run."""

    def __init__(self, folder, stack, released):
        super().__init__(folder, 0, None, stack)
        self._released = released

    def new(self, *arguments):
        return self.add(f"process-{len(list(self.folder.glob('*.log')))}", *arguments)

    def old(self, *arguments):
        process = partial(os.execve, sys.executable, [sys.executable, "-m", "capgate", *arguments], self._released)
        return self.add(f"process-{len(list(self.folder.glob('*.log')))}", plant=process)


@pytest.fixture(params=["sqlite", "postgres"])
async def site(request, released):
    store = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "sqlite:authz.db"
    async with AsyncExitStack() as stack:
        folder = platform.private_folder()
        stack.callback(shutil.rmtree, folder)
        (folder / "capgate.yaml").write_text(f"{CONFIG}store: {json.dumps(store)}\n")
        shutil.copy(Path(__file__).parent / "v1" / "capgate.lock", folder)
        yield Site(folder, stack, released)


async def output_of(process, status=0):
    assert await process.spawn().wait() == status, process.log.read_text()
    return process.log.read_text()


async def token_from(process):
    return next(word for word in (await output_of(process)).split() if word.startswith("eyJ"))


class Agent:
    def __init__(self, tools, token):
        self.tools, self.token = tools, token
        self.notes = {}
        """The reason that each note got."""

    async def call(self, name, **arguments):
        return decision_of(await call_tool(self.tools.address, self.token, name, arguments))

    async def export(self, destination, path=HANDBOOK):
        return await self.call("request_export", path=path, destination=destination)

    async def add_note(self):
        note = f"note {len(self.notes)}"
        self.notes[note] = (await self.call("add_ticket_note", ticket_id="T-100", note=note))["reason"]

    @asynccontextmanager
    async def adding_notes(self):
        done = asyncio.Event()

        async def work():
            while not done.is_set():
                await self.add_note()
                await asyncio.sleep(0.2)

        working = asyncio.create_task(work())
        try:
            yield
        finally:
            done.set()
            await working


async def allowed_in_a_race(callers, tool, arguments):
    rounds = [
        await asyncio.gather(*(authz.check(token, tool, arguments) for authz, token in callers)) for _ in range(15)
    ]
    return sum(decision.effect == "allow" for decisions in rounds for decision in decisions)


@pytest.mark.timeout(600)
async def test_invariant_once_and_nothing_is_lost_in_an_upgrade_from_the_released_commit(site):
    # The released commit makes the state. One of its two replicas is enough to show how the releases mix.
    old_replica = await site.old("serve", "authz", "--listen", "unix:0.sock").start()
    old = site.connect(old_replica)
    await output_of(site.old("policy", "apply", "--yes"))
    old_tools = await site.old("serve", "tools", "--listen", "127.0.0.1:0").start()
    agent = Agent(old_tools, await token_from(site.old(*MINT, "alice")))
    await agent.call("read_document", path=HANDBOOK)
    waiting = (await agent.export("before@partner.example"))["approval"]
    await old.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_PRINCIPAL, value="mallory", block=True))
    [key] = (await old.operator.ListKeys(pb.ListKeysRequest())).keys
    bob = await token_from(site.old(*MINT, "bob"))
    before, during = new_decision_id(), new_decision_id()

    async def edit(authz, id=""):
        return (await authz.check(agent.token, "desk/edit_draft", DRAFT, id=id)).reason

    assert await edit(old, before) == "allowed"

    async with agent.adding_notes():
        (site.folder / "before.jsonl").write_text(await output_of(site.old("audit", "checkpoint")))
        await output_of(site.new("store", "migrate"))
        new = site.connect(await site.new("serve", "authz", "--listen", "unix:1.sock").start())

        # Both releases now decide on one store, and each knows the checks that the other has answered.
        assert [await edit(new, before), await edit(new, during), await edit(old, during)] == ["allowed"] * 3
        one_session, two_sessions = [(old, agent.token), (new, agent.token)], [(old, agent.token), (new, bob)]
        assert await allowed_in_a_race(one_session, "desk/read_document", {"path": HANDBOOK}) == 20
        assert await allowed_in_a_race(two_sessions, "desk/read_ticket", {"ticket_id": "T-100"}) == 20
        noted = len(agent.notes)
        await eventually(lambda: len(agent.notes) > noted + 3)
        await old_replica.stop()
        assert "left untouched" in await output_of(site.old("serve", "authz", "--listen", "unix:0.sock"), status=2)
        assert [await edit(new, before), await edit(new), await edit(new)] == ["allowed", "allowed", "budget_exhausted"]

        # The old tool server runs the request that waited, and the old launcher still signs.
        await new.approve(waiting)
        await eventually(lambda: desk_rows(site.folder, "SELECT 1 FROM outbox"))
        later = await token_from(site.old(*MINT, "alice"))

    await old_tools.stop()
    agent.tools = await site.new("serve", "tools", "--listen", "127.0.0.1:0").start()
    await agent.add_note()
    assert (await agent.export("after@partner.example"))["reason"] == "approval_required"
    assert (await agent.export("after@partner.example", "public/unseen.txt"))["reason"] == "argument_not_allowed"
    assert "principal was revoked" in await output_of(site.new(*MINT, "mallory"), status=1)
    for token in (later, await token_from(site.new(*MINT, "alice"))):
        assert (await Agent(agent.tools, token).call("edit_draft", **DRAFT))["reason"] == "budget_exhausted"
    assert [each.kid for each in (await new.operator.ListKeys(pb.ListKeysRequest())).keys] == [key.kid]
    await agent.tools.stop()

    await output_of(site.new("audit", "verify", "--checkpoint", "before.jsonl"))
    assert set(agent.notes.values()) == {"allowed"}
    assert sorted(note for (note,) in desk_rows(site.folder, "SELECT note FROM notes")) == sorted(agent.notes)
    assert desk_rows(site.folder, "SELECT destination FROM outbox") == [("before@partner.example",)]
    assert Counter((each["tool"], each["outcome"]) for each in await new.audit() if each["effect"] == "allow") == {
        ("desk/add_ticket_note", "done"): len(agent.notes),
        ("desk/read_document", "done"): 1,
        ("desk/request_export", "done"): 1,
        # These were checked, and never run.
        ("desk/edit_draft", "unknown"): 3,
        ("desk/read_document", "unknown"): 20,
        ("desk/read_ticket", "unknown"): 20,
    }
