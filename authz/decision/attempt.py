"""Reading a check: from the bytes that a tool server sent, to the call that is decided on."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from authz.audit.redaction import redact, redact_malformed
from authz.core.call import Call
from authz.decision.values import Check
from authz.formats import ijson
from authz.formats.text import visible
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.vocabulary import limits
from authz.vocabulary.ids import is_id
from authz.vocabulary.reasons import Denial, Reason

_SHORTEST_TOKEN = 100


class Attempt(msgspec.Struct, frozen=True, gc=False):
    """A check that has been read. If it is malformed, its call carries a refusal."""

    check: Check
    call: Call
    has_valid_arguments: bool
    preview: str

    def audited_arguments(self, policy: Policy, profiles: Iterable[str]) -> tuple[Any, list[str]]:
        """The arguments as the log keeps them, and the names of those that were redacted."""
        data, secret = self.check.arguments_json, policy.redacted(self.call.tool, profiles)
        if _holds_token(data, self.check.raw_token):
            return redact_malformed(data, has_secrets=True)
        if not self.has_valid_arguments:
            return redact_malformed(data, has_secrets=bool(secret))
        return redact(self.call.arguments, len(data), secret)


def read_attempt(check: Check) -> Attempt:
    arguments, resource, preview, fault = None, {}, "", None
    try:
        arguments = ijson.parse_object(check.arguments_json, limits.ARGUMENTS_BYTES)
        if _holds_token(check.arguments_json + check.resource_json + check.preview_json, check.raw_token):
            raise Denial(Reason.INVALID_ARGUMENTS, "The call holds the session's token, which no tool may get.")
        if check.transport_fault:
            raise check.transport_fault
        if check.resource_json:
            resource = ijson.parse_object(check.resource_json, limits.RESOURCE_BYTES, "The resource's facts")
        if check.preview_json:
            ijson.parse_object(check.preview_json, limits.PREVIEW_BYTES, "The preview's contents")
            preview = check.preview_json.decode()
    except Denial as denial:
        fault = denial
    call = Call(
        tool=visible(check.tool[: limits.NAME_CHARACTERS]),
        arguments=arguments or {},
        resource=resource,
        files=Files() if fault else check.files,
        definition_digest=check.definition_digest,
        refusal=check.refusal or fault,
        resume=check.resume and _request_id(check.resume),
        claim=check.claim and _request_id(check.claim),
    )
    return Attempt(check, call, arguments is not None, preview)


def without_tokens(text: str) -> str:
    """An upstream's error may echo what it was sent, and no token may reach the log."""
    return re.sub(r"eyJ[\w-]{20,}(\.[\w-]*){0,2}", "(token)", text)


def _holds_token(data: bytes, raw_token: str) -> bool:
    return len(data) >= len(raw_token) >= _SHORTEST_TOKEN and raw_token.encode() in data


def _request_id(given: str) -> str:
    """A malformed id is replaced by one that is safe to log, and that no request has."""
    return given if is_id(given) else "?"
