"""SIGKILL for each of the four services at each step of a session, from its first token to its end; and a full disk.

`--rounds N` plays that many rounds, and `--kill-seed N` picks other points for them. `-s` shows the progress.
"""

import asyncio
import json
import time
from collections import Counter, defaultdict
from itertools import zip_longest
from random import Random

import psutil
import pytest

from authz.v1.operator_pb2 import ListAuditRequest
from tests.faults.cluster import fault_in_log
from tests.faults.company import running_company
from tests.faults.desk import call_tool, decision_of, desk_rows, running_desk
from tests.faults.kill_points import STAGES, VICTIMS
from tests.faults.round import LOSES_THE_EXPORT, Round
from tests.support.programs import missing
from tests.support.waiting import eventually

SEED = 3
LONG_ROUNDS = 200


@pytest.fixture
def plan(pytestconfig, long):
    """The points of each round. The first few rounds have every point once, and later ones have two at random."""
    seed = pytestconfig.getoption("--kill-seed")
    random = Random(SEED if seed is None else seed)
    shuffled = [random.sample(list(points), len(points)) for points in STAGES.values()]
    rounds = [list(filter(None, points)) for points in zip_longest(*shuffled)]
    count = pytestconfig.getoption("--rounds") or (LONG_ROUNDS if long else len(rounds))
    while len(rounds) < count:
        pair = random.sample(list(VICTIMS), 2)
        if not any(points.keys() >= set(pair) for points in STAGES.values()):
            rounds.append(pair)
    return rounds[:count]


@pytest.mark.timeout(0)  # The limit is set below, since it depends on the number of rounds.
async def test_invariant_recorded_before_it_runs_and_once_whatever_is_killed(plan):
    async with asyncio.timeout(180 + 20 * len(plan)), running_company() as company:
        rounds, began = [Round(company, number, points) for number, points in enumerate(plan)], time.monotonic()
        for played, round in enumerate(rounds, 1):
            await round.play()
            if played % 50 == 0:
                print(f"{played} rounds in {time.monotonic() - began:.0f} s", flush=True)
        folder, authz = company.cluster.folder, company.cluster.authz
        await eventually(lambda: not desk_rows(folder, "SELECT 1 FROM decisions WHERE NOT reported"))
        await company.services["tools"].stop()
        reported = {round.approval for round in rounds if round.looked_up["outcome"]}
        await eventually(lambda: reported <= company.settlements.keys())  # The webhook loses none of these.
        assert await fault_in_log(authz) == ""
        kills = [point for points in plan for point in points]
        print(
            f"{len(rounds)} rounds, {len(kills)} kills at {len(set(kills))} points, {Counter(map(VICTIMS.get, kills))}"
        )
        check_writes(rounds, await authz.audit(), folder)
        check_sessions(rounds, await authz.audit(["session"]))
        check_approvals(rounds, await authz.audit(["approval"]))
        check_outcomes(rounds, await authz.audit(), company.settlements)
        await check_feed(company)


def check_writes(rounds, decisions, folder):
    allowed = [record for record in decisions if record["effect"] == "allow"]
    notes = Counter(note for (note,) in desk_rows(folder, "SELECT note FROM notes"))
    exports = Counter(to for (to,) in desk_rows(folder, "SELECT destination FROM outbox"))
    written = {id for (id,) in desk_rows(folder, "SELECT id FROM decisions")}

    # Each effect has one decision, with the outcome `done`; and nothing else has that outcome.
    done = {record["id"]: record["arguments"] for record in allowed if record["outcome"] == "done"}
    assert done.keys() == written
    assert notes + exports == Counter(each.get("note") or each["destination"] for each in done.values())
    assert set((notes + exports).values()) == {1}
    spent = Counter(record["approval"] for record in allowed if record["tool"] == "desk/request_export")
    assert spent == Counter({round.approval: 1 for round in rounds})
    for round in rounds:
        if round.noted:
            assert (round.note in notes) == (not round.noted["isError"]), round
        if round.points & {"note prepared", "note allowed", "note written"}:
            assert round.note not in notes
        if round.points & LOSES_THE_EXPORT:
            assert round.destination not in exports, "an approval that was spent must not run again"
    assert min(len(notes), len(exports)) > len(rounds) / 2
    print(f"{len(notes)} notes, {len(exports)} exports, outcomes {dict(Counter(each['outcome'] for each in allowed))}")


def check_sessions(rounds, records):
    """An answered exchange has one session, which ended once. Only an exchange that went unanswered leaves another."""
    started = [record for record in records if record["action"] == "started"]
    assert set(Counter(record["session"] for record in started).values()) == {1}
    by_round = defaultdict(list)
    for record in started:
        by_round[record["scope"]["context"]["round"][0]].append(record["session"])
    for round in rounds:
        *abandoned, last = by_round[round.name] or [None]
        assert last == round.session, round
        assert len(abandoned) < round.exchanges, round
    ended = Counter(record["session"] for record in records if record["action"] == "ended")
    assert ended == Counter({round.session: 1 for round in rounds})
    print(f"{len(started)} sessions, {len(ended)} revoked, {len(started) - len(ended)} left by unanswered exchanges")


def check_approvals(rounds, records):
    """Each approval that the console confirmed is recorded once, under the name of the person who gave it."""
    recorded = Counter((record["approval"], record["action"], record["actor"]) for record in records)
    assert recorded == Counter({(round.approval, "approved", f"approver/{round.approver.name}"): 1 for round in rounds})
    print(f"{len(recorded)} approvals, {sum(round.forms_sent > 1 for round in rounds)} of them sent again")


def check_outcomes(rounds, decisions, settlements):
    """The launcher and the webhook told the back end what the log says. An event may come again, unchanged."""
    claims = {each["approval"]: each for each in decisions if each["effect"] == "allow" and "approval" in each}
    assert settlements.keys() <= claims.keys()
    for round in rounds:
        claim = claims[round.approval]
        logged = ("spent", claim["id"], claim["outcome"], [round.approver.name])
        for told in (round.looked_up, *settlements.get(round.approval, ())):
            assert (told["state"], told["decision"], told["outcome"] or "unknown", told["approved_by"]) == logged
    repeats = sum(len(events) - 1 for events in settlements.values())
    print(f"{len(settlements)} requests settled by webhook, {repeats} events repeated")


async def check_feed(company):
    """The feed followed through every kill, and has each record of the log once, in order."""
    pages = company.cluster.authz.operator.ListAudit(ListAuditRequest())
    logged = [
        (each.chain, each.seq, each.hash, json.loads(each.body_json)) async for page in pages for each in page.records
    ]
    await eventually(lambda: logged[-1][2] in company.feed.output() or not company.feed.is_alive)
    await company.feed.kill()
    printed = [json.loads(line) for line in company.feed.output().splitlines() if line.startswith("{")]
    assert [(each["chain"], each["seq"], each["hash"], each["body"]) for each in printed] == logged
    print(f"{len(logged)} records in the log and in the feed")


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
