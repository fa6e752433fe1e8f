"""The roles of those who call authz, and the URI name by which a certificate gives one.

The name is spiffe://DOMAIN/ROLE/NAME. A tool server's has one segment for each server that it may ask for.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self
from urllib.parse import quote, unquote

from authz.formats.text import quoted, visible
from authz.vocabulary import limits

DEFAULT_DOMAIN = "capgate"
_DOMAIN = re.compile(r"[a-z0-9._-]{1,255}")
_URI = re.compile(rf"spiffe://({_DOMAIN.pattern})/([a-z-]+)((?:/[^/?#\s]+)+)")


class Role(StrEnum):
    TOOL_SERVER = "tool-server"
    LAUNCHER = "launcher"
    APPROVER = "approver"
    ADMIN = "admin"
    AUDITOR = "auditor"
    DEPLOYER = "deployer"
    """For CI. It can only read and apply the policy."""
    CONSOLE = "console"
    """It acts for the people who are signed in to it. By itself it can only report a refused sign-in."""
    AUTHZ = "authz"
    """The service's own. It opens no call."""


@dataclass(frozen=True)
class Identity:
    """Raises ValueError for names that the role cannot have."""

    role: Role
    names: tuple[str, ...]
    """A tool server's servers. Otherwise one name: a launcher's issuer, or a person."""
    domain: str = DEFAULT_DOMAIN

    def __post_init__(self) -> None:
        check_domain(self.domain)
        if not self.names or (len(self.names) > 1 and self.role != Role.TOOL_SERVER):
            raise ValueError(f"The role {self.role} takes one name. Only a tool server has several.")
        for name in self.names:
            if not 0 < len(name) <= limits.NAME_CHARACTERS or visible(name).strip() != name or name in (".", ".."):
                raise ValueError(
                    f"{quoted(name)} is not a name. Use 1 to {limits.NAME_CHARACTERS} visible characters, "
                    "with no space at either end."
                )

    @property
    def name(self) -> str:
        return ",".join(self.names)

    @property
    def uri(self) -> str:
        return "/".join([f"spiffe://{self.domain}", self.role, *(quote(name, safe="") for name in self.names)])

    @classmethod
    def from_uri(cls, uri: str) -> Self:
        match = _URI.fullmatch(uri)
        if not match or match[2] not in list(Role):
            raise ValueError(f"{quoted(uri)} is not spiffe://DOMAIN/ROLE/NAME with one of the roles {', '.join(Role)}.")
        names = tuple(unquote(segment, errors="strict") for segment in match[3].split("/")[1:])
        return cls(Role(match[2]), names, match[1])


def check_domain(domain: str) -> None:
    if not _DOMAIN.fullmatch(domain):
        raise ValueError(f"{quoted(domain)} is not a trust domain. Use lower-case letters, digits, dots and dashes.")
