"""What goes into a decision, and what comes out."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from authz.core.approvals import ApprovalRequest, ApprovalTerms
from authz.core.memory import Key
from authz.formats.ijson import JsonObject
from authz.policy.globs import Files
from authz.token.claims import Scope
from authz.vocabulary.errors import Location
from authz.vocabulary.reasons import Denial, Effect, Reason

Lineage = Sequence[Scope]
"""The calling session, then its parent, and so on to the root."""


class Call(msgspec.Struct, frozen=True):
    tool: str
    arguments: JsonObject
    resource: JsonObject = {}
    files: Files = Files()
    definition_digest: str = ""
    refusal: Denial | None = None
    """Why the call could not be read, or why the tool server refused it."""
    resume: str = ""
    claim: str = ""


class State(msgspec.Struct, frozen=True):
    memory: Mapping[Key, Any] = {}
    requests: Sequence[ApprovalRequest] = ()
    """The session's requests for approval that are pending, approved or rejected."""


class TraceStep(NamedTuple):
    """One check, in a trace."""

    location: Location
    """Where the rule stands in the config. Empty for the checks that every call passes."""
    check: str
    result: Literal["pass", "ask", "fail"]
    value: Any = None
    """What was looked at."""


class Would(msgspec.Struct, frozen=True):
    """What a call that ran under `mode: observe` would have got if every profile were enforced."""

    effect: Effect
    reason: Reason


class Verdict(msgspec.Struct):
    effect: Effect
    reason: Reason
    cause: str = ""
    """Why, for the agent."""
    rule: str = ""
    detail: str = ""
    """More, for operators alone."""
    changes: dict[Key, Any] = {}
    """To commit to the memory, whatever the effect."""
    request: ApprovalRequest | None = None
    """The earlier request that the call waits for, was refused by, or spends."""
    ask: ApprovalTerms | None = None
    """A new request to open."""
    void: tuple[ApprovalRequest, str] | None = None
    """An earlier request that no longer holds, and why."""
    watched: Sequence[str] = ()
    """What the session must remember of the result. See `SeenIn.watch`."""
    spends_value: bool = False
    reused: str = ""
    """The id of the approval for the session that let the call run without asking."""
    would: Would | None = None
    """If this is set, `rule` and `cause` say what would have stopped the call."""

    @property
    def changes_state(self) -> bool:
        return bool(self.changes or self.request or self.ask or self.void)


@functools.lru_cache(maxsize=4096)  # Every record names a rule.
def rule_name(location: Location) -> str:
    return ".".join(map(str, location))
