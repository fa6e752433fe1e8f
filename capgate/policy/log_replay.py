"""The audit log, played through the simulator: under the policy of its time, or under a candidate."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from authz.audit.records import AnyRecord, ApprovalRecord, DecisionRecord, OutcomeRecord, SessionRecord
from authz.core import reuse
from authz.core.approvals import ApprovalRequest, ApprovalTerms, Approver, Requirement, call_digest
from authz.core.call import Call, Lineage, State, rule_name
from authz.core.memory import Memory
from authz.formats.ijson import JsonObject
from authz.formats.tools import server_of
from authz.policy.globs import Files
from authz.policy.model import SeenIn
from authz.policy.policy import Policy
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Denial, Effect, Reason
from capgate.policy.simulator import Judgement, Simulator, Situation, tools_for
from capgate.policy.staging import Stage
from capgate.policy.unknowns import REDACTED, Gaps, overlaps, rules_in_doubt, without_doubts
from capgate.policy.versions import Versions
from tool_server.files.resolver import WITHHELD

NO_START = "the start of its session is no longer in the log"
ERASED = "its record was erased"
BEFORE_POLICY = "its token or its session was refused before the policy was read"
NOT_REPRODUCED = "the log does not hold all that the decision depended on"
NO_LONGER_WITHHELD = "`paths.deny` withheld a path that it would not now, so the path's other checks were never made"

_ANSWERS = {Reason.APPROVED: ApprovalState.APPROVED, Reason.APPROVAL_REJECTED: ApprovalState.REJECTED}
_NOT_RUN = Denial(Reason.UNAVAILABLE, "It did not run.")


class Rerun(NamedTuple):
    judgement: Judgement | None
    doubt: str = ""
    """Why the judgement is missing, or cannot be trusted."""
    assumed: bool = False
    """Values were missing, so it was judged without the rules that read them."""


class LogReplay:
    """Approvals go as recorded: a call that was approved or rejected is so again, by the same approvers."""

    def __init__(self, versions: Versions, stage: Stage, candidate: Policy | None = None) -> None:
        self.simulator = Simulator()
        self._versions, self._stage, self._candidate = versions, stage, candidate
        self._approvers: defaultdict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        """By request, each approver's name and groups."""
        self._facts_when_asked: dict[str, JsonObject] = {}
        self._required_when_asked: dict[str, tuple[Requirement, ...]] = {}
        self._never_asked: dict[str, Rerun] = {}
        """By request, a call that the candidate allows without approval. The agent would not have repeated it."""
        self._reusable: dict[str, ApprovalRequest] = {}
        """The requests that could hold for a session, as this policy would have made them, by their ids in the log."""
        self._signed_tools: dict[str, tuple[str, ...]] = {}
        self._watched: dict[str, list[str]] = {}
        self._unrecorded: set[tuple[str, str, str]] = set()
        """The session, tool and field of each result that a rule watches, but that the log lacks."""
        self._unrecorded_prompts: set[str] = set()
        self._without_doubts = cache(without_doubts)

    def lineage(self, session: str) -> Lineage:
        return self.simulator.lineage(session) if session in self.simulator.sessions else ()

    async def play(self, record: AnyRecord) -> Rerun | None:
        """Gives a Rerun for a decision, and None for any other record."""
        if isinstance(record, DecisionRecord):
            rerun = await self.judge(record)
            self._take_effect(record, rerun)
            return rerun
        if isinstance(record, SessionRecord):
            self._session_event(record, await self._versions.at(record.time))
        elif isinstance(record, ApprovalRecord):
            self._approval_event(record)
        elif isinstance(record, OutcomeRecord) and (fields := self._watched.pop(record.id, None)):
            self.simulator.see(record.session, record.tool, {f: v for f, v in record.seen.items() if f in fields})
        return None

    async def judge(self, record: DecisionRecord) -> Rerun:
        """Changes nothing."""
        if record.erased:
            return Rerun(None, ERASED)
        is_token_fault = record.reason is Reason.TOKEN_INVALID and record.rule != "issuers"
        if is_token_fault or record.reason in (Reason.TOKEN_EXPIRED, Reason.REVOKED) or not record.session:
            return Rerun(None, BEFORE_POLICY)
        if record.session not in self.simulator.sessions:
            return Rerun(None, NO_START)
        if _own_request(record) in self._never_asked:
            return self._never_asked[record.approval]
        recorded = await self._versions.get(record.policy)
        policy = self._candidate or recorded
        call, doubt_of_paths = self._under_deny_lists(self._call(record, policy), record)
        situation = self.simulator.situation(policy, record.session, call, record.time)
        situation, doubt, assumed = self._assume(situation, record, recorded)
        judgement = self._with_answer(situation, record).judge()
        if judgement.verdict.effect is Effect.DENY:
            doubt = ""  # The rules in doubt could not have lifted this denial.
        if self._candidate is None and judgement.verdict.reason is not record.reason:
            doubt = doubt or NOT_REPRODUCED
        return Rerun(judgement, doubt or doubt_of_paths, assumed)

    def _session_event(self, record: SessionRecord, in_force: Policy) -> None:
        simulator, scope = self.simulator, record.scope
        if scope and (not record.parent or record.parent in simulator.sessions):
            if self._candidate:
                # A launcher signs the candidate's tools, unless the session had narrowed them. Ancestors bound both.
                self._signed_tools[scope.session] = scope.tools
                if set(scope.tools) >= set(tools_for(in_force, scope.profile, self._signed_tools.get(record.parent))):
                    scope = msgspec.structs.replace(scope, tools=tools_for(self._candidate, scope.profile))
            simulator.admit(scope, record.parent)
        elif record.action == "turn" and record.session in simulator.sessions:
            if not in_force.reads_prompts:
                self._unrecorded_prompts.add(record.session)
            with suppress(Denial):
                simulator.start_turn(
                    self._candidate or in_force, record.session, record.chosen, record.time, record.typed
                )

    def _approval_event(self, record: ApprovalRecord) -> None:
        id, memory = record.approval, Memory(self.simulator.memory)
        approver = Approver(record.actor.partition("/")[2], tuple(record.groups))  # ROLE/NAME
        if record.action == "approved":
            self._approvers[id][approver.name] = tuple(record.groups)
        if (request := self._reusable.get(id)) is None:
            return
        if record.action in ("rejected", "reuse_ended"):
            reuse.end(memory, self._reusable.pop(id), record.reason)
        elif record.action == "approved" and not record.for_session:
            del self._reusable[id]
        elif record.action == "approved":
            with suppress(Refused):  # A candidate may want other approvers.
                self._reusable[id] = request = request.approve(approver, record.time)
                if request.state is ApprovalState.APPROVED:
                    reuse.remember(memory, request)
        self.simulator.memory |= memory.changes

    def _call(self, record: DecisionRecord, policy: Policy) -> Call:
        is_readable = isinstance(record.arguments, dict) and "*" not in record.redacted
        arguments = record.arguments if is_readable else {}
        if _was_never_prepared(record) and isinstance(record.arguments, dict):
            return self._stage.call(policy, record.tool, arguments, {})
        call = Call(record.tool, arguments, record.resource, files_of(record))
        if record.refused or record.reason is Reason.TOOL_CHANGED:
            # A path that the tool server refused stays refused, whatever authz said first.
            reason = Reason.ARGUMENT_NOT_ALLOWED if record.reason is Reason.TICKET_OUT_OF_SCOPE else record.reason
            return replace(call, refusal=Denial(reason, record.message))
        return call

    def _under_deny_lists(self, call: Call, record: DecisionRecord) -> tuple[Call, str]:
        """The call as a candidate's `paths.deny` would leave it, and any doubt."""
        server = server_of(call.tool)
        if self._candidate is None or server not in self._stage.deny_lists:
            return call, ""
        if at := self._stage.denying_glob(call):
            refusal = Denial(Reason.ARGUMENT_NOT_ALLOWED, f"An argument {WITHHELD}.", rule_name(at))
            return replace(call, refusal=call.refusal or refusal), ""
        if any(overlaps(name, record.redacted) for name in call.files.arguments):
            return call, REDACTED if self._stage.changes_deny(server) else ""
        is_known = call.files.arguments or self._stage.changes_deny(server)  # A refused URI is not recorded as a file.
        return call, NO_LONGER_WITHHELD if is_known and call.refusal and WITHHELD in call.refusal.cause else ""

    def _assume(self, situation: Situation, record: DecisionRecord, recorded: Policy) -> tuple[Situation, str, bool]:
        """Gives the situation without the rules that cannot be judged, any doubt, and whether it was changed.

        A rule that the call passed at the time raises no doubt.
        """
        policy, lineage, tool = situation.policy, situation.lineage, record.tool

        def lacks_result(source: SeenIn) -> bool:
            return any((scope.session, source.tool, source.watch) in self._unrecorded for scope in lineage)

        lacks_prompts = policy.reads_prompts and lineage[-1].session in self._unrecorded_prompts
        gaps = Gaps(record.redacted, _was_never_prepared(record), lacks_result, lacks_prompts)
        if tool not in policy.definitions or not (gaps.redacted or gaps.facts or gaps.prompts or self._unrecorded):
            return situation, "", False
        granted = filter(None, (policy.rules_for(scope.profile, tool) for scope in lineage))
        in_doubt = [doubt for rules in granted for doubt in rules_in_doubt(rules, gaps)]
        if not (in_doubt or gaps.redacted):
            return situation, "", False
        doubts = [doubt.why for doubt in in_doubt if not doubt.is_settled_by(record, recorded, policy)]
        if gaps.redacted and (record.reason is Reason.INVALID_ARGUMENTS or not _same_schema(tool, policy, recorded)):
            doubts.append(REDACTED)
        assumed = self._without_doubts(policy, tool, tuple(each.location for each in in_doubt), bool(gaps.redacted))
        return situation._replace(policy=assumed), next(iter(doubts), ""), True

    def _with_answer(self, situation: Situation, record: DecisionRecord) -> Situation:
        """Adds the recorded answer to the call's request.

        The request is made anew, because a redacted value has another digest each time.
        """
        call, definition = situation.call, situation.policy.definitions.get(record.tool)
        if not (id := _own_request(record) or record.claim or record.resume) or definition is None:
            return situation
        ask = ApprovalTerms(
            tool=call.tool,
            call=call_digest(call.tool, call.arguments),
            definition=definition.digest,
            resource=self._facts_when_asked.get(id, call.resource),
            why=(),
            requirements=self._required_when_asked.get(id, ()),
            deferred=bool(record.claim),
            lifetime=limits.APPROVAL_SECONDS,
            wait=0,
        )
        state = ApprovalState.APPROVED if record.claim else _ANSWERS.get(record.reason, ApprovalState.PENDING)
        if state is ApprovalState.PENDING and not record.resume:
            return situation
        request = ApprovalRequest(
            id=id,
            ask=ask,
            scope=situation.lineage[0],
            root=situation.lineage[-1].session,
            kid=record.kid,
            created=record.time,
            digest="",
            state=state,
            approved_by=tuple(self._approvers.get(id, ())),
            voted_as=self._approvers.get(id, {}),
        )
        call = replace(call, claim=record.claim and id, resume=record.resume and id)
        return situation._replace(call=call, state=State(situation.state.memory, [request]))

    def _take_effect(self, record: DecisionRecord, rerun: Rerun) -> None:
        if rerun.judgement is None or _own_request(record) in self._never_asked:
            if record.effect is Effect.ALLOW and rerun.judgement:
                self._watch(record, list(rerun.judgement.verdict.watched))
            return
        judgement, situation = rerun.judgement, rerun.judgement.situation
        if rerun.doubt and record.effect is not Effect.ALLOW:
            # The verdict is in doubt and the call did not run, so it counts only as an attempt.
            judgement = situation._replace(call=replace(situation.call, refusal=_NOT_RUN)).judge()
        verdict = judgement.verdict
        self.simulator.commit(judgement)
        for request in self.simulator.requests.values():
            if record.effect is Effect.PENDING and request.ask.reusable:
                self._reusable.setdefault(record.approval, replace(request, id=record.approval))
        self.simulator.requests.clear()  # The log says what became of each request. See `_with_answer`.
        if record.effect is Effect.PENDING:
            self._facts_when_asked.setdefault(record.approval, record.resource)
            if verdict.ask and self._candidate is None:
                self._required_when_asked.setdefault(record.approval, verdict.ask.requirements)
            if verdict.effect is Effect.ALLOW:
                self._never_asked[record.approval] = rerun
        self._watch(record, list(verdict.watched))

    def _watch(self, record: DecisionRecord, fields: list[str]) -> None:
        self._unrecorded.update((record.session, record.tool, f) for f in fields if f not in record.watched)
        if fields:
            self._watched[record.id] = fields


def files_of(record: DecisionRecord) -> Files:
    files = record.files
    return Files(files.get("root", ""), tuple(files.get("arguments", ())), files.get("windows", False))


def _own_request(record: DecisionRecord) -> str:
    """The request for this very call. An approval for the session was given for an earlier one."""
    return "" if record.approval == record.reused else record.approval


def _was_never_prepared(record: DecisionRecord) -> bool:
    """The tool server resolves no path and looks up no fact for a tool that the session does not have."""
    return record.refused and record.reason is Reason.TOOL_NOT_GRANTED


def _same_schema(tool: str, one: Policy, other: Policy) -> bool:
    return tool in other.definitions and one.definitions[tool].schema == other.definitions[tool].schema
