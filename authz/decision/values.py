"""The plain values that go into the transaction, and those that come out."""

import msgspec

from authz.decision.caller import Caller
from authz.policy.globs import Files
from authz.vocabulary.reasons import Decision, Denial, Outcome


class Check(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A tool server asks whether a call may run. `CheckRequest`, in decision.proto, describes the fields."""

    caller: Caller
    id: str
    digest: str
    """Covers the whole request, and so tells a check that is sent again from another use of its id."""
    raw_token: str
    tool: str
    arguments_json: bytes
    resource_json: bytes = b""
    preview_json: bytes = b""
    definition_digest: str = ""
    files: Files = Files()
    refusal: Denial | None = None
    """Set if the call was refused before it got here. It is still counted and recorded."""
    transport_fault: Denial | None = None
    """Set if the message held something that could not be put into these fields."""
    resume: str = ""
    claim: str = ""

    @property
    def size(self) -> int:
        """The bytes that its record could take."""
        return len(self.arguments_json) + len(self.resource_json)


class Report(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A tool server says what became of an allowed call."""

    caller: Caller
    id: str
    """The id of the decision that allowed the call."""
    outcome: Outcome | None
    """None if this release does not know the outcome that was sent."""
    detail: str = ""
    result_json: bytes = b""


class Receipt(msgspec.Struct, frozen=True, gc=False):
    """The reply to a report. If it is not recorded and has no error, the report should be sent again."""

    id: str
    recorded: bool = False
    error: str = ""


class CallerRefused(msgspec.Struct, frozen=True, gc=False):
    """The reply to anything from a caller whose certificate has expired or was revoked."""

    message: str


Question = Check | Report
Reply = Decision | Receipt | CallerRefused
