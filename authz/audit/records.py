"""The records of the audit log. Each is one JSON object, told apart by `kind`.

Times are seconds since 1970. A field that is empty is left out. Later releases may add fields and actions.

The order of the fields matters: `audit erase` removes `salt` and all that follows it. So whatever an agent, a user or a
tool wrote must come after `salt`, and no object may come before it.
"""

from typing import Any

import msgspec

from authz.core.call import Would
from authz.formats.ijson import JsonObject
from authz.token.claims import Scope
from authz.vocabulary.reasons import Effect, Outcome, Reason

FORMAT_VERSION = 2


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, tag_field="kind", gc=False):
    v: int
    time: float
    session: str = ""
    principal: str = ""
    erased: str = ""
    """In an erased record, the digest of what was removed."""


class DecisionRecord(Record, tag="decision", kw_only=True):
    id: str
    tool: str
    effect: Effect
    reason: Reason
    policy: int
    """The version that was in force."""
    rule: str = ""
    profile: str = ""
    kid: str = ""
    refused: bool = False
    """It was malformed, or the tool server had refused it."""
    approval: str = ""
    reused: str = ""
    """The approval for the session under which the call ran. `approval` has it too, unless the call spent another."""
    resume: str = ""
    claim: str = ""
    wait: int = 0
    watched: list[str] = []
    caller: str = ""

    salt: str = ""
    would: Would | None = None
    """Under `mode: observe`, what enforcing would have answered. `rule` is then the rule that would have."""
    arguments: Any = None
    """An object. For a malformed call, the text that was sent, or its digest."""
    redacted: list[str] = []
    """Arguments that stand here as {"sha256", "salt", "bytes"}. "*" is all of them."""
    message: str = ""
    """What the agent was told."""
    detail: str = ""
    resource: JsonObject = {}
    files: JsonObject = {}
    request: str = ""
    """The check's digest, and not a request for approval. It tells a check that is sent again from a reused id."""


class OutcomeRecord(Record, tag="outcome", kw_only=True):
    id: str
    """The decision's."""
    tool: str
    outcome: Outcome

    salt: str = ""
    detail: str = ""
    seen: dict[str, list[str]] = {}
    """By field, fingerprints of the values that a `seen_in` reads."""


class SessionRecord(Record, tag="session", kw_only=True):
    action: str
    """started (at first sight), renewed (with other tools or context), runtime, turn, throttled, refused or ended."""
    parent: str = ""
    actor: str = ""
    reason: str = ""
    """Why something was refused. `message` says more, and `client` and `address` say who claimed to ask."""

    salt: str = ""
    scope: Scope | None = None
    runtime: JsonObject = {}
    chosen: list[str] = []
    typed: list[str] = []
    message: str = ""
    client: str = ""
    address: str = ""


class ApprovalRecord(Record, tag="approval", kw_only=True):
    action: str
    """approved (by one person), rejected, void or reuse_ended. The decisions show when it was requested and spent."""
    approval: str
    tool: str
    actor: str = ""
    groups: list[str] = []
    """Of the groups that the request names, those that the approver was in."""
    for_session: bool = False
    """This person approved it for the session."""

    salt: str = ""
    reason: str = ""


class OperatorRecord(Record, tag="operator", kw_only=True):
    action: str
    """policy_apply, key_publish, key_activate, key_retire, revoke, unblock, audit_prune or audit_erase."""
    actor: str
    detail: JsonObject = {}


AnyRecord = DecisionRecord | OutcomeRecord | SessionRecord | ApprovalRecord | OperatorRecord

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(AnyRecord).decode
