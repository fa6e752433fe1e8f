"""The result of one check."""

from typing import Literal, NamedTuple

from authz.vocabulary.errors import CapgateError
from launcher.relay.provider import ProviderError
from launcher.sandbox.support import SandboxError

Status = Literal["ok", "warning", "fail", "skipped"]


class Diagnosis(NamedTuple):
    check: str
    status: Status
    detail: str
    fix: str = ""


def failure(check: str, error: CapgateError, fix: str) -> Diagnosis:
    """`fix` is used unless the error carries a fix of its own."""
    if isinstance(error, SandboxError | ProviderError):
        return Diagnosis(check, "fail", error.cause, error.fix)
    return Diagnosis(check, "fail", str(error), fix)
