"""One session from its first token to its revocation, during which services are killed and started again."""

import asyncio
import signal
import time
from contextlib import asynccontextmanager, suppress

from authz.vocabulary.reasons import Reason
from tests.faults.company import NoAnswer
from tests.faults.desk import call_tool, decision_of
from tests.faults.kill_points import STAGES, VICTIMS, trigger
from tests.faults.processes import promptly

LOSES_THE_EXPORT = {"export allowed", "export written"}
"""The approval is spent, nothing is written, and no one is left to say so."""


class Round:
    """A back end starts a session and renews its token. The agent adds a note, once, and asks for an export.

    A person approves that in the console. The back end learns the outcome, renews the token again, and revokes it.
    Whoever gets no answer tries again, unless a kill has left the note in doubt. A refusal fails the round.
    """

    def __init__(self, company, number, points):
        """Each of the points must be of another stage."""
        self.name, self.points = f"round-{number}", set(points)
        self.note, self.destination = f"note {number}", f"{number}@partner.example"
        self.approver = company.approvers[number % len(company.approvers)]
        self.session = self.noted = self.approval = self.looked_up = None
        self.exchanges = self.forms_sent = 0
        self._company, self._back_end, self._tools = company, company.back_end, company.services["tools"]
        self._restarts = {}

    def __repr__(self):
        return f"{self.name}, with kills at {sorted(self.points)}"

    async def play(self):
        try:
            async with self._stage("start"):
                tokens = await self._until_answered(self._exchange)
                self.session, self._refresh_token = tokens["session"], tokens["refresh_token"]
                await self._refresh()
            async with self._stage("note"):
                await promptly(self._add_note)
            async with self._stage("ask"):
                self.approval = await self._until_answered(self._ask)
            # The export begins as soon as the approval is committed, so these two stages overlap.
            async with self._stage("export"), self._stage("approve"):
                self._tools_log_offset = self._tools.log.stat().st_size
                await self._approve()
                await promptly(self._export_was_tried)
                await promptly(self._export_is_over)
            async with self._stage("end"):
                self.looked_up = await self._until_answered(self._back_end.look_up, self.approval)
                await self._refresh()
                await self._until_answered(self._back_end.revoke, self._refresh_token)
            await self._check_revoked()
        except Exception as error:
            error.add_note(f"In {self}.")
            raise

    @asynccontextmanager
    async def _stage(self, name):
        """Arms the round's point of this stage, if it has one. The stage lasts until the victim is dead and back."""
        async with asyncio.TaskGroup() as group:
            for point in self.points & STAGES[name].keys():
                self._trigger(point).touch()
                self._restarts[point] = group.create_task(self._restart(self._company.services[VICTIMS[point]]))
            yield

    async def _restart(self, victim):
        assert await victim.wait() == -signal.SIGKILL
        await victim.start()

    def _trigger(self, point):
        return trigger(self._company.cluster.folder, point)

    async def _exchange(self):
        self.exchanges += 1
        return await self._back_end.exchange(context=f"round={self.name}")

    async def _refresh(self):
        tokens = await self._until_answered(self._back_end.refresh, self._refresh_token)
        assert tokens["session"] == self.session, tokens
        self._token = tokens["access_token"]

    async def _add_note(self):
        """False if it failed before its kill, because the tool server had not yet found authz after an earlier one."""
        self.noted = await self._call("add_ticket_note", ticket_id="T-100", note=self.note)
        is_added = self.noted and not self.noted["isError"]
        return is_added or any(not self._trigger(point).exists() for point in self.points & STAGES["note"].keys())

    async def _ask(self):
        result = await self._call("request_export", path="public/handbook.txt", destination=self.destination)
        if not result or decision_of(result)["reason"] == Reason.UNAVAILABLE:
            raise NoAnswer(result)
        assert decision_of(result)["effect"] == "pending", result
        return decision_of(result)["approval"]

    async def _approve(self):
        """In most rounds the person is still signed in, from before any number of kills."""
        if any(point.startswith("sign-in") for point in self.points):
            await self._until_answered(self.approver.sign_in)
        form = await self._until_answered(self.approver.form_to_approve, self.approval)
        confirmation = await self._until_answered(self._submit, form)
        page = await self._until_answered(self.approver.request, "GET", confirmation)
        assert f"Approved by {self.approver.name}." in page.text, "the console confirmed an approval that is lost"

    async def _submit(self, form):
        self.forms_sent += 1
        return await self.approver.submit(self.approval, form)

    def _export_was_tried(self):
        """This costs far less than asking the launcher again and again. A tool server that is killed says nothing."""
        return self.points & STAGES["export"].keys() or self.approval in self._tools.output(self._tools_log_offset)

    async def _export_is_over(self):
        """The export has an outcome, or it is lost, or the tool server gave up on the claim before authz was back."""
        gave_up = "export claimed, unanswered" in self.points and self._tool_server_gave_up()
        approval = await self._until_answered(self._back_end.look_up, self.approval)
        is_lost = approval["state"] == "spent" and (gave_up or self.points & LOSES_THE_EXPORT)
        return approval["outcome"] or is_lost

    def _tool_server_gave_up(self):
        return f"{self.approval} to desk/request_export: unavailable" in self._tools.output(self._tools_log_offset)

    async def _check_revoked(self):
        """The revocation was answered, so neither token works, now that every service is back."""
        refusal = await self._until_answered(self._back_end.refresh, self._refresh_token, 400)
        assert f"{self.session} is ended" in refusal["error_description"], refusal
        reason = await self._until_answered(self._check_access_token)
        assert reason == Reason.REVOKED, f"a revoked token got the answer {reason}"

    async def _check_access_token(self):
        arguments = {"ticket_id": "T-100", "note": "too late"}
        decision = await self._company.cluster.authz.check(self._token, "desk/add_ticket_note", arguments)
        if decision.reason == Reason.UNAVAILABLE:
            raise NoAnswer(decision.message)
        return decision.reason

    async def _call(self, name, **arguments):
        with suppress(Exception):  # The connection broke, in one of many ways.
            return await call_tool(self._tools.address, self._token, name, arguments)

    async def _until_answered(self, step, *arguments):
        """A service may need a moment to find authz again, so a step can fail more than once."""
        give_up = time.monotonic() + 60
        while True:
            try:
                return await step(*arguments)
            except NoAnswer:
                if time.monotonic() > give_up:
                    raise
            await asyncio.sleep(0.01)
            for point, restart in self._restarts.items():
                if not self._trigger(point).exists():
                    await restart
