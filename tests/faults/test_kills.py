"""SIGKILL for authz or the tool server at each step of a note and of an approved export, and a full disk."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress
from random import Random

import psutil
import pytest

from authz.v1.decision_pb2 import APPROVAL_STATE_PENDING, APPROVAL_STATE_SPENT
from authz.vocabulary.errors import Refused, Unavailable
from tests.faults.cluster import fault_in_log
from tests.faults.desk import call_tool, decision_of, desk_rows, running_desk
from tests.faults.kill_points import ARMED, AUTHZ_POINTS, TOOL_SERVER_POINTS, plant_in_authz, plant_in_tool_server
from tests.support.programs import missing
from tests.support.waiting import eventually

SEED = 3
POINTS = [*AUTHZ_POINTS, *TOOL_SERVER_POINTS]
LOSES_THE_EXPORT = ("export allowed", "export written")
"""The approval is spent, nothing is written, and no one is left to say so."""


class Round:
    """An agent adds a note, once. It asks for an export until it hears back, and a person approves that."""

    def __init__(self, cluster, number, point):
        self.point = point
        self.note, self.destination = f"note {number}", f"{number}@partner.example"
        self.noted = self.approval = None
        self._cluster = cluster

    async def play(self):
        cluster = self._cluster
        victim = cluster.replicas[0] if self.point in AUTHZ_POINTS else cluster.tools
        self._token = await cluster.authz.mint()
        (cluster.folder / ARMED).write_text(self.point)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._act())
            assert await victim.wait() == -signal.SIGKILL
            await victim.start()
        if self.point not in LOSES_THE_EXPORT:
            await eventually(self._is_over)

    async def _act(self):
        self.noted = await self._call("add_ticket_note", ticket_id="T-100", note=self.note)
        self.approval = await eventually(self._ask)
        await eventually(self._approve_until_spent)

    async def _ask(self):
        result = await self._call("request_export", path="public/handbook.txt", destination=self.destination)
        return result and decision_of(result).get("approval")

    async def _approve_until_spent(self):
        with suppress(Unavailable, Refused):
            state = (await self._cluster.authz.approval(self.approval)).state
            if state == APPROVAL_STATE_PENDING:
                await self._cluster.authz.approve(self.approval)
            return state == APPROVAL_STATE_SPENT

    async def _is_over(self):
        """The export has an outcome, or the tool server gave up on the claim before authz was back."""
        gave_up = self.point == "export claimed, unanswered" and self.approval in self._cluster.tools.log.read_text()
        return gave_up or (await self._cluster.authz.approval(self.approval)).outcome

    async def _call(self, name, **arguments):
        with suppress(Exception):  # The connection broke, in one of many ways.
            return await call_tool(self._cluster.tools.address, self._token, name, arguments)


@pytest.mark.timeout(3600)
async def test_invariant_recorded_before_it_runs_and_once_whatever_is_killed(long):
    random = Random(SEED)
    points = random.sample(POINTS, len(POINTS)) + (random.choices(POINTS, k=200 - len(POINTS)) if long else [])
    async with running_desk(plant_in_authz, plant_in_tool_server) as cluster:
        rounds = [Round(cluster, number, point) for number, point in enumerate(points)]
        for round in rounds:
            await round.play()
        await eventually(lambda: not desk_rows(cluster.folder, "SELECT 1 FROM decisions WHERE NOT reported"))
        await cluster.tools.stop()
        allowed = [record for record in await cluster.authz.audit() if record["effect"] == "allow"]
        assert await fault_in_log(cluster.authz) == ""
        notes = Counter(note for (note,) in desk_rows(cluster.folder, "SELECT note FROM notes"))
        exports = Counter(to for (to,) in desk_rows(cluster.folder, "SELECT destination FROM outbox"))
        written = {id for (id,) in desk_rows(cluster.folder, "SELECT id FROM decisions")}

    # Each effect has one decision, with the outcome `done`; and nothing else has that outcome.
    done = {record["id"]: record["arguments"] for record in allowed if record["outcome"] == "done"}
    assert done.keys() == written
    assert notes + exports == Counter(each.get("note") or each["destination"] for each in done.values())
    assert set((notes + exports).values()) == {1}
    spent = Counter(record["approval"] for record in allowed if record["tool"] == "desk/request_export")
    assert spent == Counter({round.approval: 1 for round in rounds})
    for round in rounds:
        if round.noted:
            assert (round.note in notes) == (not round.noted["isError"]), round.point
        if round.point in ("note prepared", "note allowed", "note written"):
            assert round.note not in notes
        if round.point in LOSES_THE_EXPORT:
            assert round.destination not in exports, "an approval that was spent must not run again"
    assert min(len(notes), len(exports)) > len(rounds) / 2
    print(f"{len(rounds)} rounds: {len(notes)} notes, {len(exports)} exports, {Counter(r['outcome'] for r in allowed)}")


async def test_invariant_fail_closed_on_a_full_disk():
    if not hasattr(psutil.Process, "rlimit"):
        missing("prlimit, which Linux has")
    async with running_desk() as cluster:
        token, authz = await cluster.authz.mint(), psutil.Process(cluster.replicas[0].pid)

        async def add(note):
            arguments = {"ticket_id": "T-100", "note": note}
            return decision_of(await call_tool(cluster.tools.address, token, "add_ticket_note", arguments))["reason"]

        assert await add("before") == "allowed"
        await eventually(lambda: cluster.authz.audit(["outcome"]))
        # The kernel lets authz grow its write-ahead log by less than a commit, so the write breaks off halfway.
        room = (cluster.folder / "authz.db-wal").stat().st_size + 6000
        authz.rlimit(psutil.RLIMIT_FSIZE, (room, psutil.RLIM_INFINITY))
        assert [await add("while full"), await add("still full")] == ["unavailable"] * 2
        assert "Check its disk" in cluster.replicas[0].log.read_text()

        authz.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        assert await add("after") == "allowed"
        assert desk_rows(cluster.folder, "SELECT note FROM notes") == [("before",), ("after",)]
        assert [record["arguments"]["note"] for record in await cluster.authz.audit()] == ["before", "after"]
        assert await fault_in_log(cluster.authz) == ""
