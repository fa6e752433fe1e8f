"""A CheckRequest, read before its transaction begins."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from authz.audit.redaction import redact, redact_malformed
from authz.client.wire import REASONS
from authz.common import ijson, limits
from authz.common.ids import new_decision_id
from authz.common.reasons import Denial, Reason
from authz.common.text import visible
from authz.core.call import Call
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.server.callers import Caller
from authz.token.keys import TrustedKey
from authz.token.verify import SignedToken, Verifier
from authz.v1 import decision_pb2 as pb

is_id = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch

_NO_FILES = Files()
_SHORTEST_TOKEN = 100
_TOOL_SERVER_REASONS = {
    Reason.INVALID_ARGUMENTS,
    Reason.TOO_LARGE,
    Reason.ARGUMENT_NOT_ALLOWED,
    Reason.TOOL_CHANGED,
    Reason.TOOL_NOT_GRANTED,
    Reason.UNAVAILABLE,
}


class Check:
    """Making one is cheap. The work is in `read`, which is spared a check that finds no room in the queue."""

    __slots__ = ("arguments_json", "call", "caller", "digest", "id", "is_readable", "request", "size", "text", "token")

    def __init__(self, request: pb.CheckRequest, caller: Caller) -> None:
        # Each read of a message's field makes a copy, so each is read once.
        self.request = request
        self.caller = caller
        self.text = request.token
        self.token: SignedToken | Denial | None = None
        self.is_readable = False
        self.size = request.ByteSize()

    def read(self) -> None:
        request = self.request
        if not (id := request.id):
            id = request.id = new_decision_id()
        self.id = id if is_id(id) else ""
        """Empty if it is malformed."""
        # The token salts it, so it gives nothing away about redacted arguments.
        self.digest = hashlib.sha256(request.SerializeToString()).hexdigest()[:32]
        self.arguments_json = data = request.arguments_json
        arguments, resource, files, refusal = {}, {}, _NO_FILES, None
        try:
            arguments = ijson.parse_object(data, limits.ARGUMENTS_BYTES)
            self.is_readable = True
            facts, preview = request.resource_json, request.preview_json
            if self._holds_token(data + facts + preview):
                raise Denial(Reason.INVALID_ARGUMENTS, "The call holds the session's token, which no tool may get.")
            if UnknownFieldSet(request):
                raise Denial(Reason.UNAVAILABLE, "The check has a field that this release of authz does not know.")
            if facts or preview:
                resource = ijson.parse_object(facts, limits.RESOURCE_BYTES, "The resource's facts")
                ijson.parse_object(preview, limits.PREVIEW_BYTES, "The preview's contents")
            if request.HasField("files"):
                files = _files_of(request.files)
        except Denial as denial:
            refusal = denial
        if request.HasField("refusal"):
            refusal = _denial_of(request.refusal)
        tool = visible(request.tool[: limits.NAME_CHARACTERS])
        claim, resume = request.claim and _reference(request.claim), request.resume and _reference(request.resume)
        self.call = Call(tool, arguments, resource, files, request.definition_digest, refusal, resume, claim)

    def verify(self, verifier: Verifier, keys: Mapping[str, TrustedKey]) -> None:
        """After a Denial, it is worth calling again with newer keys."""
        if not self.call.claim:
            try:
                self.token = verifier.verify(self.text, keys)
            except Denial as denial:
                self.token = denial

    def audited_arguments(self, policy: Policy, profiles: Iterable[str]) -> tuple[Any, list[str]]:
        data = self.arguments_json
        secret, arguments = policy.redacted(self.call.tool, profiles), self.call.arguments
        if self._holds_token(data):
            return redact_malformed(data, has_secrets=True)
        return redact(arguments, len(data), secret) if self.is_readable else redact_malformed(data, bool(secret))

    def _holds_token(self, data: bytes) -> bool:
        return len(data) >= len(self.text) >= _SHORTEST_TOKEN and self.text.encode() in data


def without_tokens(text: str) -> str:
    """An upstream's error may echo what it was sent."""
    return re.sub(r"eyJ[\w-]{20,}(\.[\w-]*){0,2}", "(token)", text)


def _files_of(files: pb.Files) -> Files:
    if files.ByteSize() > limits.RESOURCE_BYTES:
        raise Denial(Reason.TOO_LARGE, "The list of file arguments is too long.")
    return Files(files.root, tuple(files.arguments), files.windows)


def _denial_of(refusal: pb.Refusal) -> Denial:
    reason = REASONS.from_wire.get(refusal.reason)
    known = reason if reason and reason in _TOOL_SERVER_REASONS else Reason.UNAVAILABLE
    return Denial(known, visible(without_tokens(refusal.message[: limits.KIB])))


def _reference(id: str) -> str:
    return id if is_id(id) else "?"
