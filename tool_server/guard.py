"""The guard: make the arguments final, ask authz, run exactly what was decided, report the outcome."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import lru_cache, partial

import msgspec

from authz.client import Connection, Decision, DecisionClient
from authz.client.wire import REASONS
from authz.formats import ijson
from authz.formats.tools import GET_PROMPT, READ_RESOURCE, is_reserved
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Unavailable
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Denial, Effect, Reason, denial_text
from tool_server.approval_wait import ApprovalWaits
from tool_server.call import CallResult, IncomingCall, TargetServer
from tool_server.file_checks import PathLock, resolve_files, screen_refusal
from tool_server.granted_tools import TOKEN_REFUSED, TokenRefused, list_granted, renewal
from tool_server.outcomes import Outcomes
from tool_server.results import data_of, error_result
from tool_server.sameness import are_same
from tool_server.source import LiveDefinition, Prepared, Ran, claims_read_only
from tool_server.tasks import Tasks
from tool_server.tracing import client_span, trace_context
from tool_server.upstream.errors import LoginNeeded, ProgramNotFound
from tool_server.uris import plain_uri

log = logging.getLogger(__name__)

_BRIEF_WAIT_SECONDS = 0.1
"""A write that has waited longer for its files does not run if its token was revoked meanwhile."""
_DECIDED_ON = ("arguments_json", "files", "definition_digest", "resource_json", "preview_json")

_WITHHELD = (
    "The tool ran, but its result is withheld, because the authorization service could not record it. "
    "Call again only if running it twice does no harm."
)


class CallGuard:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._client = DecisionClient(connection)
        self.outcomes = Outcomes(self._client)
        self.waits = ApprovalWaits(connection)
        self.listeners: list[Callable[[IncomingCall, CallResult, float], None]] = []
        """Told of each answer, and of the seconds that it took."""

    async def answer(self, call: IncomingCall, owner: Tasks) -> CallResult:
        """Raises nothing but cancellation. What must not stop halfway goes on in `owner` after that."""
        task = owner.start(self._answer(call))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            call.abandoned = True
            if call.interruptible:
                task.cancel()
            raise

    async def close(self) -> None:
        await self.outcomes.flush()
        self._client.close()

    async def _answer(self, call: IncomingCall) -> CallResult:
        started = time.monotonic()
        answer = await self._attempt(call)
        if answer.decision.effect is Effect.PENDING and answer.decision.wait_seconds:
            answer = await self.waits.hold(call, answer.decision, self._attempt)
        for listener in self.listeners:
            listener(call, answer, time.monotonic() - started)
        return answer

    async def _attempt(self, call: IncomingCall, resume: str = "") -> CallResult:
        request = _request_for(call, resume)
        async with AsyncExitStack() as held:
            lock = PathLock(held, puts_off_writes=True)
            ready = await self._prepare_or_refuse(call, request, lock)
            if isinstance(ready, Denial):
                await held.aclose()
                return CallResult.refused(await self._refuse(call, request, ready))
            decision = await self._check(call, request)
            if decision.effect is not Effect.ALLOW:
                return CallResult.refused(decision)
            if lock.is_put_off and not call.abandoned:
                ready = await self._prepare_under_lock(call, request, decision, held)
            if isinstance(ready, Denial):
                ran = Ran.not_at_all(ready.cause)
            else:
                ran = await self._run(call, ready, decision)
        if not decision.wants_result:
            self.outcomes.send(decision.id, ran)
            return CallResult(decision, ran.result, ran.outcome)
        with _uninterrupted(call):
            committed = await self.outcomes.commit(decision.id, ran, data_of(ran.result))
        return CallResult(decision, ran.result if committed else error_result(_WITHHELD), ran.outcome)

    async def _prepare_under_lock(
        self, call: IncomingCall, allowed: pb.CheckRequest, decision: Decision, held: AsyncExitStack
    ) -> Prepared | Denial:
        """A write asks for the lock only once it is allowed. It runs if it is then still the call that was decided."""
        request, started = _request_for(call), time.monotonic()
        try:
            ready = await self._prepare_or_refuse(call, request, PathLock(held, puts_off_writes=False))
            if allowed.token and time.monotonic() > started + _BRIEF_WAIT_SECONDS:
                await self._check_not_revoked(allowed.token)
        except CapgateError as error:
            return Denial(Reason.UNAVAILABLE, str(error))
        except asyncio.CancelledError:
            self.outcomes.send(decision.id, Ran.not_at_all("The call was cancelled while it waited for its files."))
            raise
        if isinstance(ready, Denial) or all(getattr(request, name) == getattr(allowed, name) for name in _DECIDED_ON):
            return ready
        return Denial(Reason.UNAVAILABLE, "A path in the call has come to lead to another file. Call again.")

    async def _check_not_revoked(self, token: str) -> None:
        try:
            await list_granted(self._connection, token)
        except TokenRefused as refused:
            if refused.reason is not Reason.TOKEN_EXPIRED:  # It was current when the call was decided.
                raise

    async def _prepare_or_refuse(
        self, call: IncomingCall, request: pb.CheckRequest, lock: PathLock
    ) -> Prepared | Denial:
        if call.refusal or not call.target:
            return call.refusal or Denial(Reason.TOOL_NOT_GRANTED, "There is no such tool.")
        try:
            return await self._prepare(call, call.target, request, lock)
        except Denial as refusal:
            return refusal
        except (LoginNeeded, ProgramNotFound) as error:
            return Denial(Reason.UNAVAILABLE, str(error))
        except CapgateError as error:
            log.info("%s was not prepared: %s", call.tool, error)  # Its source has warned of the cause.
        except Exception:
            log.exception("%s could not be prepared.", call.tool)
        return Denial(
            Reason.UNAVAILABLE, f'The server "{call.target.name}" is not available. Capgate logs why to stderr.'
        )

    async def _prepare(
        self, call: IncomingCall, target: TargetServer, request: pb.CheckRequest, lock: PathLock
    ) -> Prepared:
        """Fills in the request, so that it describes exactly the call that it returns."""
        name = request.tool.partition("/")[2]
        is_long = len(call.arguments_json) > limits.LARGE_BYTES
        parsing = partial(ijson.parse_object, call.arguments_json, limits.ARGUMENTS_BYTES)
        arguments = await target.long_work.run(parsing, is_long)
        live = definition = (await target.source.definitions()).get(name)
        if definition is None or bool(definition.reserved) != _is_pinned_as_reserved(name, call.pinned_json):
            raise Denial(Reason.TOOL_CHANGED, "Its server no longer offers this tool.")
        if target.settings.on_change == "hide":
            request.definition_digest = _digest_to_check(definition, call.pinned_json, arguments)
        else:  # The live definition may differ from its pin, so its read-only hint counts only if the pin has it too.
            definition = definition._replace(hint_is_trusted=claims_read_only(json.loads(call.pinned_json or "{}")))
        if definition.reserved == READ_RESOURCE:
            arguments["uri"] = plain_uri(arguments["uri"])
            request.arguments_json = ijson.dump(arguments)
        if target.settings.paths and not target.files:
            raise Unavailable("A variable in its `paths` was not set when this tool server started.")
        if target.files:
            await lock.take(target, target.files, definition)
            if (await target.source.definitions()).get(name) != live:  # The wait may have been long.
                raise Denial(Reason.TOOL_CHANGED, "This tool's definition has just changed.")
            resolving = partial(resolve_files, target.files, definition, request.arguments_json)
            arguments, files, refusal = await target.long_work.run(resolving, is_long)
            request.arguments_json = msgspec.json.encode(arguments)
            request.files.CopyFrom(files)
            if refusal:
                raise refusal
        if refusal := await target.long_work.run(partial(screen_refusal, target, definition, arguments), is_long):
            raise refusal
        prepared = await target.source.prepare(definition, arguments)
        request.resource_json = ijson.dump(prepared.facts) if prepared.facts else b""
        request.preview_json = ijson.dump(prepared.preview) if prepared.preview else b""
        return prepared

    async def _refuse(self, call: IncomingCall, request: pb.CheckRequest, refusal: Denial) -> Decision:
        """authz records our refusal. It answers with a reason of its own if an earlier check fails."""
        ours = Decision(new_decision_id(), Effect.DENY, refusal.reason, denial_text(refusal.reason, refusal.cause))
        if call.claim and refusal.reason is Reason.UNAVAILABLE:
            return ours  # The approval stays good for a later try.
        request.refusal.reason = REASONS.to_wire[refusal.reason]
        request.refusal.message = refusal.cause
        decision = await self._check(call, request)
        return decision if decision.effect is Effect.DENY else ours._replace(id=decision.id)

    async def _check(self, call: IncomingCall, request: pb.CheckRequest) -> Decision:
        # If the client leaves during a check, we must still learn the answer, to report that nothing ran.
        with _uninterrupted(call), client_span("capgate check") as span:
            request.traceparent = trace_context().get("traceparent", "")
            self.outcomes.join_next_check()
            decision = await self._check_with_token(call, request)
            if span.is_recording():
                span.set_attribute("capgate.tool", call.tool)
                for name in ("id", "effect", "reason"):
                    span.set_attribute(f"capgate.decision.{name}", str(getattr(decision, name)))
            return decision

    async def _check_with_token(self, call: IncomingCall, request: pb.CheckRequest) -> Decision:
        if call.tokens is None:
            return await self._client.check(request)
        try:
            request.token = await call.tokens.current()
        except CapgateError as error:
            log.warning("No token for %s: %s", call.tool, error)
            return Decision.unavailable()
        decision = await self._client.check(request)
        if decision.reason in TOKEN_REFUSED and (token := await renewal(call.tokens, request.token)):
            request.id, request.token = "", token
            return await self._client.check(request)
        return decision

    async def _run(self, call: IncomingCall, prepared: Prepared, decision: Decision) -> Ran:
        if call.abandoned:
            return Ran.not_at_all("The client gave up before the tool was started.")
        call.interruptible = prepared.interruptible
        try:
            return await prepared.run(decision, call.on_progress)
        except asyncio.CancelledError:
            self.outcomes.send(decision.id, Ran.perhaps("The call was cancelled while it ran."))
            raise
        except Exception:
            log.exception("%s failed in the tool server.", call.tool)
            return Ran.perhaps("The tool server failed while it ran.")


def _request_for(call: IncomingCall, resume: str = "") -> pb.CheckRequest:
    return pb.CheckRequest(tool=call.tool, arguments_json=call.arguments_json, resume=resume, claim=call.claim)


def _is_pinned_as_reserved(name: str, pinned_json: bytes) -> bool:
    return is_reserved(name, None) and bool(pinned_json) and is_reserved(name, json.loads(pinned_json))


def _digest_to_check(live: LiveDefinition, pinned_json: bytes, arguments: ijson.JsonObject) -> str:
    """The pin's own digest if the live definition means the same for this call, and otherwise the live one."""
    pinned_digest = _digest_of(pinned_json)
    if live.digest == pinned_digest or not pinned_json:
        return live.digest
    before, now = json.loads(pinned_json), live.tool
    if live.reserved == GET_PROMPT:  # A change to one prompt does not withhold the others.
        before, now = (each["prompts"].get(arguments["name"]) for each in (before, now))
    return pinned_digest if are_same(before, now) else live.digest


@lru_cache(maxsize=1024)
def _digest_of(definition_json: bytes) -> str:
    return ijson.digest(json.loads(definition_json or "null"))


@contextmanager
def _uninterrupted(call: IncomingCall) -> Iterator[None]:
    call.interruptible = False
    try:
        yield
    finally:
        call.interruptible = True
