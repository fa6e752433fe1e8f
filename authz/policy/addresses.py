"""The host of a URL and the domain of an email address.

Only plain forms are read. Parsers disagree about the rest (user info, backslashes, escapes, quoted local
parts), and an upstream that disagreed with us would reach a host that was never allowed.
"""

import re

from authz.formats.text import quoted

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{0,126}}"
_HOST = rf"{_DOMAIN}|\[[0-9a-f:.]{{2,45}}\]"
_ATOM = r"[a-z0-9#$&'*+/=^_`{|}~-]+"  # No % or !, which route mail onward, and no ?, which begins an encoded word.

_FLAGS = re.IGNORECASE | re.ASCII
_URL = re.compile(rf"https?://({_HOST})\.?(?::[0-9]{{1,5}})?(?:[/?#][^\x00-\x20\x7f-\x9f\\\u2028\u2029]*)?", _FLAGS)
_EMAIL = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@({_DOMAIN})", _FLAGS)
_LISTED = re.compile(rf"(?:\*\.)?(?:{_HOST})", _FLAGS)
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*", _FLAGS)
_IPV4 = re.compile(r"\.".join([r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"] * 4))
_MAX_EMAIL_CHARACTERS = 254


def host_of(url: str) -> str | None:
    match = _URL.fullmatch(url)
    return match[1].lower() if match and not _is_odd_address(match[1]) else None


def host_with_optional_scheme(url: str) -> str | None:
    """Also reads `www.example.com/a`."""
    return host_of(url) or host_of(f"https://{url}")


def domain_of(address: str) -> str | None:
    match = _EMAIL.fullmatch(address) if len(address) <= _MAX_EMAIL_CHARACTERS else None
    return match[1].lower() if match else None


def check_listed(name: str) -> None:
    if not _LISTED.fullmatch(name):
        raise ValueError(
            f"{quoted(name)} is not a host name. Write example.com or *.example.com, "
            "with no scheme, port or @, and other scripts in their xn-- form."
        )
    if _is_odd_address(name):
        raise ValueError(
            f"{quoted(name)} is not a plain IP address. Write four numbers, with no leading zero and no *."
        )


def is_within(host: str, listed: str, subdomains: bool) -> bool:
    return host.endswith(f".{listed.lower()}") if subdomains else host == listed.lower()


def _is_odd_address(host: str) -> bool:
    """A host that ends in a number is an IPv4 address, and resolvers read `010.1` as 8.0.0.1."""
    return bool(_NUMBER.fullmatch(host.rpartition(".")[2])) and not _IPV4.fullmatch(host)
