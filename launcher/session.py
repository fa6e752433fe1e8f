"""A live session: its tokens and its tool server, from its opening to its end."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from typing import Any

from authz.client.embedded import connect
from authz.client.wire import REASONS
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.text import quoted
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import BudgetExhausted, CapgateError, ConfigError, NotFound, Refused, Unavailable
from authz.vocabulary.reasons import Reason
from launcher.enforcement import Ability, require_enforceable
from launcher.host import Launcher, start_launcher
from launcher.opening import Hosting, PreparedSession, admit, first_runtime, record_session
from launcher.scope_request import ScopeRequest

log = logging.getLogger(__name__)

_END_SECONDS = 5


class LiveSession:
    def __init__(
        self, launcher: Launcher, admission: PreparedSession, use: Hosting, parent: "LiveSession | None"
    ) -> None:
        from tool_server.session import ToolServer

        self.launcher = launcher
        self.use = use
        self.tokens = admission.tokens
        self.id = admission.tokens.session
        self.profiles = admission.profiles
        self.deadline = admission.deadline
        self.server = ToolServer(launcher.config, launcher.connection, self.tokens, hook=launcher.hook)
        self._parent = parent
        self._ended = False
        self._last_record: pb.Session | None = None

    @property
    def over(self) -> bool:
        return self._ended or self._outlived_parent

    @property
    def _outlived_parent(self) -> bool:
        return self._parent is not None and self._parent.over

    def require(self, command: str, abilities: Ability = Ability.ALL) -> None:
        """Raises unless the session is live, and `command` can enforce its profiles with those abilities."""
        if self.over:
            raise Refused(f"Session {self.id} has ended. Use it inside its `async with` block, or start another.")
        require_enforceable(self.profiles, command, abilities)

    async def start_turn(self, chosen: Sequence[Any] = (), prompt: str = "") -> None:
        if not isinstance(prompt, str):
            raise ConfigError("`prompt` must be the text that the user typed.")
        try:
            if isinstance(chosen, str | bytes):
                raise TypeError
            request = pb.StartTurnRequest(session=self.id, chosen_json=ijson.dump(list(chosen)))
        except (TypeError, ValueError):
            raise ConfigError("`chosen` must be a list of JSON values.") from None
        request.prompt = prompt.encode(errors="replace").decode()  # Protobuf refuses a lone surrogate.
        _raise_unless_allowed(await self.launcher.connection.operator.StartTurn(request))

    async def spend_model_request(self) -> None:
        request = pb.SpendModelRequestRequest(session=self.id)
        _raise_unless_allowed(await self.launcher.connection.operator.SpendModelRequest(request))

    async def record(self) -> pb.Session:
        """What authz has on the session: now, or when it ended."""
        if not self.over:
            return (await self.launcher.connection.operator.GetSession(pb.GetSessionRequest(session=self.id))).session
        if self._last_record is None:
            raise Unavailable(f"No summary was taken when the session ended. See `capgate sessions show {self.id}`.")
        return self._last_record

    async def approval(self, id: str) -> pb.Approval:
        """One of this session's requests. A deferred one outlives the session, so this may need a new connection."""
        async with connect(self.launcher.config) if self.over else nullcontext(self.launcher.connection) as connection:
            with suppress(NotFound):
                approval = (await connection.operator.GetApproval(pb.GetApprovalRequest(id=id))).approval
                if approval.session == self.id:
                    return approval
        raise NotFound(f"Session {self.id} made no request {quoted(id)}. Give the `approval` of one of its calls.")

    async def end(self) -> None:
        self._ended = True
        self.tokens.close()
        if self._outlived_parent:
            return  # It ended with its parent, and the connection may be closed by now.
        request = pb.EndSessionRequest(session=self.id)
        try:
            answer = await self.launcher.connection.operator.EndSession(request, timeout=_END_SECONDS)
            self._last_record = answer.session
        except NotFound:
            pass  # authz refused to open it.
        except CapgateError as error:
            log.debug("Session %s is left to the warden: %s", self.id, error)
            return
        self.launcher.warden.release("session", self.id)


@asynccontextmanager
async def open_session(
    launcher: Launcher, asked: ScopeRequest, use: Hosting, parent: LiveSession | None = None
) -> AsyncIterator[LiveSession]:
    admission = await admit(launcher, asked, use, parent.tokens.claims if parent else None)
    session = LiveSession(launcher, admission, use, parent)
    async with AsyncExitStack() as stack:
        launcher.warden.hold("session", session.id)
        stack.push_async_callback(session.end)
        await record_session(launcher, await session.tokens.current(), first_runtime(use, admission))
        await stack.enter_async_context(session.server)
        yield session


@asynccontextmanager
async def launch_session(
    config: Config, asked: ScopeRequest, use: Hosting, serves_mcp: bool = False
) -> AsyncIterator[LiveSession]:
    """A session with a launcher of its own. Set `serves_mcp` if an MCP client will connect to it."""
    async with AsyncExitStack() as stack:
        launcher = await stack.enter_async_context(start_launcher(config, _load_mcp if serves_mcp else lambda: None))
        if launcher.embedded and use.takes_late_tools and asked.tools is None:
            await stack.enter_async_context(launcher.adopting_config())
        elif launcher.embedded:
            await launcher.adopt_config()
        yield await stack.enter_async_context(open_session(launcher, asked, use))


def _load_mcp() -> None:
    """Importing MCP's SDK takes most of a second, so it is done while an embedded authz starts."""
    import tool_server.front  # noqa: F401


def _raise_unless_allowed(answer: pb.StartTurnResponse | pb.SpendModelRequestResponse) -> None:
    reason = REASONS.from_wire.get(answer.reason, Reason.UNAVAILABLE)
    if reason is not Reason.ALLOWED:
        kind = {Reason.BUDGET_EXHAUSTED: BudgetExhausted, Reason.UNAVAILABLE: Unavailable}.get(reason, Refused)
        raise kind(answer.message)
