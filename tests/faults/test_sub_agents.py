"""Twenty sub-agents, in four processes with an authz each, race on their parent's budget of 500."""

import asyncio
import time
from decimal import Decimal
from random import Random
from typing import NamedTuple

import pytest

from authz.client import Connection, DecisionClient, Endpoint
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.reasons import Reason
from tests.faults.cluster import fault_in_log, running_cluster
from tests.faults.processes import in_processes
from tests.support.authz import check_request

PROCESSES, AGENTS_EACH = 4, 5


class Refund(NamedTuple):
    amount: Decimal
    reason: Reason
    begun: float
    ended: float


async def run_agents(address, tokens, seed):
    random, refunds = Random(seed), []

    async def spend(token):
        """Less after each refusal, down to a cent."""
        for most_cents in (999, 30, 1):
            reason = Reason.ALLOWED
            while reason is Reason.ALLOWED:
                amount, begun = Decimal(random.randint(1, most_cents)) / 100, time.monotonic()
                reason = (await client.check(check_request(token, "billing/refund", {"amount": float(amount)}))).reason
                refunds.append(Refund(amount, reason, begun, time.monotonic()))

    async with Connection(Endpoint((address,), timeout=60)) as connection:
        client = DecisionClient(connection)
        await asyncio.gather(*map(spend, tokens))
        client.close()
    return refunds


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
async def test_invariant_once_sub_agents_spend_all_of_one_budget_and_no_more(request, engine):
    store = request.getfixturevalue("postgres").new_database() if engine == "postgres" else "sqlite:authz.db"
    async with running_cluster(store, replicas=PROCESSES) as cluster:
        authz = cluster.authz
        await authz.operator.OpenSession(pb.OpenSessionRequest(token=await authz.mint("refunds", sid="s-parent")))
        work = [
            (replica.address, [await authz.mint("refunds", parent="s-parent") for _ in range(AGENTS_EACH)], seed)
            for seed, replica in enumerate(cluster.replicas)
        ]
        refunds = [refund for some in await in_processes(run_agents, work) for refund in some]
        parent = (await authz.operator.GetSession(pb.GetSessionRequest(session="s-parent"))).session
        assert len(await authz.audit()) == len(refunds)
        assert await fault_in_log(authz) == ""

    allowed = [refund for refund in refunds if refund.reason is Reason.ALLOWED]
    assert sum(refund.amount for refund in allowed) == Decimal(parent.budgets[0].used) == 500
    for refused in set(refunds) - set(allowed):
        at_most_spent = sum(refund.amount for refund in allowed if refund.begun < refused.ended)
        assert refused.reason is Reason.BUDGET_EXHAUSTED
        assert at_most_spent + refused.amount > 500, "it was refused while the budget lasted"
