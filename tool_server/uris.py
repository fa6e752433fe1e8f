"""Resource URIs: which spellings are safe to pass on, and the file behind one."""

import re
from urllib.parse import unquote

from authz.system import platform
from authz.vocabulary.reasons import Denial, Reason

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*(?=:)")
_DROPPED_BY_PARSERS = re.compile(r"[\x00-\x1f\x7f]|[\s\ufeff]$")
_DOT_SEGMENT = re.compile(r"[:/\\]\.\.?(?:[/\\?#]|$)")
_LOCAL_FILE = re.compile(r"file:(?://(?:localhost)?(?=/)|(?!//))(/[^?#]*)", re.IGNORECASE)
_DECODINGS = 3
"""A server, its framework and a service behind it may each decode a URI once."""


def scheme_of(uri: str) -> str:
    """In lower case. Empty if there is none."""
    return found[0].lower() if (found := _SCHEME.match(uri)) else ""


def is_file(uri: str) -> bool:
    return scheme_of(uri) == "file"


def plain_uri(uri: str) -> str:
    """The URI with its scheme in lower case. Raises a Denial if a server's parser could make it lead elsewhere."""
    if not (scheme := scheme_of(uri)):
        raise _refusal("must begin with a scheme, such as file: or https:")
    if _DROPPED_BY_PARSERS.search(uri):
        raise _refusal("holds a control character, or ends in white space")
    decoded = uri.partition("?")[0]
    for _ in range(_DECODINGS):
        decoded = unquote(decoded)
    if _DOT_SEGMENT.search(decoded) or "\0" in decoded:
        raise _refusal("holds a segment . or .., or a NUL. Name the resource directly")
    return scheme + uri[len(scheme) :]


def file_path(uri: str) -> str:
    """The absolute path in a file: URI. Raises a Denial if servers differ on which file that is."""
    if not (found := _LOCAL_FILE.fullmatch(uri)) or found[1].startswith("//"):
        raise _refusal("must be file:/// and an absolute path, with no host, query or fragment")
    path = unquote(found[1], errors="surrogateescape")
    return path[1:] if platform.WINDOWS else path


def as_path(uri: str) -> str:
    """What a server gets if it merely cuts off the scheme, as many do."""
    return re.split("[?#]", uri.partition(":")[2].removeprefix("//"))[0]


def _refusal(fault: str) -> Denial:
    return Denial(Reason.ARGUMENT_NOT_ALLOWED, f'Argument "uri" {fault}.')
