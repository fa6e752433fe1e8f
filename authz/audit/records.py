"""The records of the audit log. Each is one JSON object, told apart by `kind`.

Times are seconds since 1970. A field that is empty is left out. Later releases may add fields and actions.
"""

from typing import Any

import msgspec

from authz.formats.ijson import JsonObject
from authz.token.claims import Scope
from authz.vocabulary.reasons import Effect, Outcome, Reason

FORMAT_VERSION = 1


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, tag_field="kind", gc=False):
    v: int
    time: float
    session: str = ""
    principal: str = ""


class DecisionRecord(Record, tag="decision", kw_only=True):
    id: str
    tool: str
    arguments: Any
    """An object. For a malformed call, the text that was sent, or its digest."""
    effect: Effect
    reason: Reason
    policy: int
    """The version that was in force."""
    rule: str = ""
    message: str = ""
    """What the agent was told."""
    detail: str = ""
    profile: str = ""
    kid: str = ""
    redacted: list[str] = []
    """Arguments that stand here as {"sha256", "salt", "bytes"}. "*" is all of them."""
    resource: JsonObject = {}
    files: JsonObject = {}
    refused: bool = False
    """It was malformed, or the tool server had refused it."""
    approval: str = ""
    resume: str = ""
    claim: str = ""
    wait: int = 0
    watched: list[str] = []
    caller: str = ""
    request: str = ""
    """The check's digest, and not a request for approval. It tells a check that is sent again from a reused id."""


class OutcomeRecord(Record, tag="outcome", kw_only=True):
    id: str
    """The decision's."""
    tool: str
    outcome: Outcome
    detail: str = ""
    seen: dict[str, list[str]] = {}
    """By field, fingerprints of the values that a `seen_in` reads."""


class SessionRecord(Record, tag="session", kw_only=True):
    action: str
    """started (at first sight), renewed (with other tools or context), runtime, turn, throttled, refused or ended."""
    scope: Scope | None = None
    parent: str = ""
    runtime: JsonObject = {}
    chosen: list[str] = []
    actor: str = ""
    reason: str = ""
    """This and the fields below say why a credential was refused, and who claimed to present it."""
    message: str = ""
    client: str = ""
    address: str = ""


class ApprovalRecord(Record, tag="approval", kw_only=True):
    action: str
    """approved (by one person), rejected or void. The decisions show when it was requested and spent."""
    approval: str
    tool: str
    actor: str = ""
    reason: str = ""
    groups: list[str] = []
    """Of the groups that the request names, those that the approver was in."""


class OperatorRecord(Record, tag="operator", kw_only=True):
    action: str
    """policy_apply, key_publish, key_activate, key_retire, revoke, unblock or audit_prune."""
    actor: str
    detail: JsonObject = {}


AnyRecord = DecisionRecord | OutcomeRecord | SessionRecord | ApprovalRecord | OperatorRecord

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(AnyRecord).decode
