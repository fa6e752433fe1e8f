"""Clients that race each other for approvals and budgets, while keys rotate and sessions are revoked."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Refused, Unavailable
from authz.vocabulary.ids import new_id
from authz.vocabulary.reasons import Effect
from tests.authz.sample import DRAFT, EXPORT, HANDBOOK
from tests.faults.history import History, Holder, Seen
from tests.support.tokens import SigningKey

TOOLS = [DRAFT[0], EXPORT[0], HANDBOOK[0], "billing/refund"]
RACERS = 4
WORKERS = 6


class Workload:
    def __init__(self, cluster, random):
        self.history = History()
        self.stories = 0
        self._random = random
        self._clients = [cluster.connect(timeout=5) for _ in range(RACERS)]
        self._key = cluster.key
        self._rotating = asyncio.Lock()
        self._running = True

    @asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as workers:
            for _ in range(WORKERS):
                workers.create_task(self._work())
            yield self
            self._running = False

    async def _work(self):
        stories = [self._budget, self._ticket_budget, self._permit, self._deferred, self._revocation, self._rotation]
        while self._running:
            for story in self._random.sample(stories, len(stories)):
                with suppress(Unavailable, Refused):  # The store is away, or another worker revoked the key.
                    await story()
                    self.stories += 1
                await asyncio.sleep(0.01)

    async def _budget(self):
        parent = self._mint("refunds")
        await self._check(parent, "billing/refund", {"amount": 1})
        await self._spend([parent, *(self._mint("refunds", parent) for _ in range(RACERS - 1))], 60)

    async def _ticket_budget(self):
        ticket = new_id("T")
        await self._spend([self._mint("per_ticket", ticket=ticket) for _ in range(RACERS)], 12)

    async def _spend(self, holders, least):
        for _ in range(3):
            amounts = [{"amount": self._random.randint(least, 2 * least)} for _ in holders]
            await asyncio.gather(*map(self._check, holders, ["billing/refund"] * RACERS, amounts))

    async def _permit(self):
        holder = self._mint("support")
        if await self._approved(holder, *DRAFT):
            await self._race(holder, *DRAFT)

    async def _deferred(self):
        holder = self._mint("support")
        if approval := await self._approved(holder, *EXPORT):
            await self._race(holder._replace(token=""), *EXPORT, claim=approval)

    async def _revocation(self):
        holder = self._mint("support")
        await self._race(holder, *HANDBOOK)
        target = self._random.choice([(pb.TARGET_SESSION, holder.session), (pb.TARGET_PRINCIPAL, holder.principal)])
        await self._revoke(*target, holder)

    async def _rotation(self):
        async with self._rotating:
            holder, new, operator = self._mint("support"), SigningKey(), self._client().operator
            await operator.PublishKey(pb.PublishKeyRequest(issuer=new.issuer, x=new.x))
            keys = (await operator.ListKeys(pb.ListKeysRequest())).keys
            active = next(key.kid for key in keys if key.state == pb.KEY_STATE_ACTIVE)
            await operator.ActivateKey(pb.ActivateKeyRequest(kid=new.kid, replaces=active))
            self._key = new
        await self._race(holder, *HANDBOOK)
        if self._random.random() < 0.2:
            await self._revoke(pb.TARGET_KEY, holder.key, holder)

    async def _revoke(self, target, value, holder):
        await self._client().operator.Revoke(pb.RevokeRequest(target=target, value=value))
        self.history.revoked.setdefault(value, time.monotonic())
        await self._race(holder, *HANDBOOK)

    async def _approved(self, holder, tool, arguments):
        decision = await self._check(holder, tool, arguments)
        return decision.effect is Effect.PENDING and (await self._client().approve(decision.approval)).id

    async def _race(self, holder, tool, arguments, **fields):
        await asyncio.gather(*(self._check(holder, tool, arguments, **fields) for _ in range(RACERS)))

    async def _check(self, holder, tool, arguments, **fields):
        begun = time.monotonic()
        decision = await self._client().check(holder.token, tool, arguments, **fields)
        self.history.checks.append(Seen(holder, begun, decision))
        return decision

    def _client(self):
        return self._random.choice(self._clients)

    def _mint(self, profile, parent=None, ticket=None):
        session, principal = new_id("s"), parent.principal if parent else new_id("user")
        claims = {"sid": session, "sub": principal, "parent": parent and parent.session, "tickets": [ticket or "T-1"]}
        token = self._key.mint(profile=profile, tools=TOOLS, **claims)
        holder = Holder(token, profile, session, principal, self._key.kid, ticket or claims["parent"] or session)
        self.history.holders[session] = holder
        return holder
