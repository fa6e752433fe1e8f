"""One call on its way through the guard, and its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from authz.client import Decision
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Outcome, Reason
from tool_server.files.long_work import LongWork
from tool_server.files.resolver import FileGuard
from tool_server.files.screen import Screen
from tool_server.hooks import TokenSource
from tool_server.results import error_result, text_of
from tool_server.settings import ServerSettings
from tool_server.source import OnProgress, Source


class TargetServer(NamedTuple):
    """A configured server, as one session reaches it."""

    name: str
    settings: ServerSettings
    source: Source
    files: FileGuard | None
    screen: Screen | None
    long_work: LongWork


class AgentClient(NamedTuple):
    """Whoever makes a call."""

    tokens: TokenSource
    connected: Callable[[], bool] = lambda: True
    """Whether an answer could still reach them."""
    tokens_while_held: TokenSource | None = None
    """In place of `tokens`, once those have earned the call a wait for approval."""


@dataclass
class IncomingCall:
    tool: str
    """`server/tool`."""
    target: TargetServer | None
    """None only with a refusal."""
    arguments_json: bytes
    refusal: Denial | None = None
    caller: AgentClient | None = None
    claim: str = ""
    """In place of a caller: the approved deferred call that this is."""
    on_progress: OnProgress | None = None
    pinned_json: bytes = b""
    """The JSON of the tool's pinned definition, as authz has told us."""
    abandoned: bool = False
    interruptible: bool = True
    held: bool = False

    @property
    def tokens(self) -> TokenSource | None:
        if self.caller is None:
            return None
        return (self.held and self.caller.tokens_while_held) or self.caller.tokens


class CallResult(NamedTuple):
    decision: Decision
    result: JsonObject
    outcome: Outcome = Outcome.NOT_RUN

    @classmethod
    def refused(cls, decision: Decision) -> "CallResult":
        return cls(decision, error_result(decision.message))

    @property
    def text(self) -> str:
        return text_of(self.result)


class NotServed(Exception):
    """A read, a prompt or a list was denied, waits for approval, or failed. Their results have no `isError`."""

    def __init__(self, answer: CallResult) -> None:
        super().__init__(answer.text)
        self.answer = answer


def freeze(arguments: Any) -> bytes:
    """The arguments as bytes, which no caller can change afterwards. Raises a Denial if they are not JSON."""
    try:
        return ijson.dump({} if arguments is None else arguments)
    except RecursionError:
        raise Denial(Reason.TOO_LARGE, f"The arguments nest deeper than {limits.NESTING_LEVELS} levels.") from None
    except (TypeError, ValueError):
        raise Denial(Reason.INVALID_ARGUMENTS, "The arguments hold a value that JSON cannot express.") from None
