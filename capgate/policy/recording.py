"""Reading the audit log for the policy tools."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from authz.audit import records
from authz.audit.records import AnyRecord, DecisionRecord, SessionRecord
from authz.client import Connection
from authz.client.wire import seconds_of
from authz.core.call import Lineage
from authz.formats.text import quoted
from authz.policy.model import Limit
from authz.policy.policy import Policy
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import NotFound, Refused
from capgate.operator.records import audit_request
from capgate.policy.versions import Versions

_KINDS = ("decision", "outcome", "session", "approval")


class Selection(NamedTuple):
    """The decisions to report on. The others still count towards budgets, labels and limits."""

    sessions: tuple[str, ...] = ()
    principal: str = ""
    ticket: str = ""
    profile: str = ""
    since: float | None = None
    until: float | None = None


class Recording:
    def __init__(self, connection: Connection, versions: Versions) -> None:
        self._connection = connection
        self.versions = versions
        # An erased session has no scope, so these are kept apart from its lineage.
        self._parents: dict[str, str] = {}
        self._sessions_by_ticket: dict[str, set[str]] = {}

    @classmethod
    async def open(cls, connection: Connection) -> "Recording":
        return cls(connection, await Versions.read(connection))

    def covers(self, selection: Selection, record: DecisionRecord, lineage: Lineage) -> bool:
        """For one of the selection's `records`. A session or a profile covers its sub-agents."""
        id = record.session
        while id and id not in selection.sessions:
            id = self._parents.get(id, "")
        return (
            bool(id or not selection.sessions)
            and selection.principal in ("", record.principal)
            and selection.profile in ("", record.profile, *(scope.profile for scope in lineage))
            and (not selection.ticket or record.session in self._sessions_by_ticket[selection.ticket])
            and record.time >= (selection.since or 0)
        )

    async def decision(self, id: str) -> DecisionRecord:
        async for record in self._read(audit_request(["decision"], id=id, last=1)):
            if isinstance(record, DecisionRecord) and record.id == id:
                return record
        raise NotFound(f"The log has no decision {quoted(id)}. `capgate audit list` shows them; a tool is SERVER/TOOL.")

    async def records(self, selection: Selection, *policies: Policy) -> AsyncIterator[AnyRecord]:
        """In order, every record that the selected decisions may depend on, under any stored policy or `policies`."""
        if ticket := selection.ticket:
            request = audit_request(["decision"], since=selection.since, until=selection.until, ticket=ticket)
            self._sessions_by_ticket[ticket] = {record.session async for record in self._read(request)}
        principals = {selection.principal} - {""}
        for id in selection.sessions:
            response = await self._connection.operator.GetSession(pb.GetSessionRequest(session=id))
            principals.add(response.session.principal)
        # Only a limit per ticket or per context key ties one principal's sessions to another's.
        principal = principals.pop() if len(principals) == 1 else ""
        since = None
        if principal or selection.sessions or selection.since:
            policies += tuple([await self.versions.get(each.version) for each in self.versions.listed])
            rules = (rule for policy in policies for each in policy.profiles.values() for rule in each.all_limits)
            shared = [rule.limit for rule in rules if rule.limit.per != "session"]
            if any(limit.per != "principal" for limit in shared):
                principal = ""
            since = await self._first_needed(selection, principal, shared)
        async for record in self._read(audit_request(_KINDS, since=since, until=selection.until, principal=principal)):
            if isinstance(record, SessionRecord) and record.action == "started":
                self._parents[record.session] = record.parent
            yield record

    async def _first_needed(self, selection: Selection, principal: str, shared: list[Limit]) -> float | None:
        """The time from which to read: the start of each session that is selected or that spent from a `shared` limit.

        None if the whole log is needed.
        """
        start = await self._start_of(selection.sessions) if selection.sessions else selection.since
        if start is None or not all(limit.window for limit in shared):
            return None
        if selection.sessions and not shared:
            return start
        # An amount may count for a little longer than its window.
        start -= max((2 * (limit.window or 0) for limit in shared), default=0)
        active, begun = set[str](), set[str]()
        request = audit_request(("decision", "session"), since=start, until=selection.until, principal=principal)
        async for record in self._read(request):
            active.add(record.session)
            if isinstance(record, SessionRecord) and record.action == "started" and not record.parent:
                begun.add(record.session)
        return min(start, await self._start_of(active - begun - {""}) or start)

    async def _start_of(self, sessions: Iterable[str]) -> float | None:
        """When the oldest of their delegation trees began. A launcher's clock may be ahead of the log's."""
        starts = []
        for id in sessions:
            with suppress(NotFound):  # A refused token may name a session that was never admitted.
                while id:
                    session = (await self._connection.operator.GetSession(pb.GetSessionRequest(session=id))).session
                    starts.append(seconds_of(session.started) - 2 * limits.CLOCK_LEEWAY_SECONDS)
                    id = session.parent
        return max(0, min(starts)) if starts else None

    async def _read(self, request: pb.ListAuditRequest) -> AsyncIterator[AnyRecord]:
        async for page in self._connection.operator.ListAudit(request):
            for each in page.records:
                try:
                    record = records.decode(each.body_json)
                except msgspec.MsgspecError:
                    raise Refused(
                        f"Record {each.seq} of chain {each.chain} cannot be read. Run `capgate audit verify`; "
                        "if the log is sound, a newer release wrote it."
                    ) from None
                yield record
