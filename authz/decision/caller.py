"""Who is calling authz, and for which issuers and servers they may act."""

import math
from typing import NamedTuple

from authz.core.session_validity import Revocations, RevocationTarget
from authz.formats.roles import Role
from authz.formats.text import quoted
from authz.formats.tools import server_of
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted

LOCAL = "local"
"""The role of whoever can open the private socket. They could open the store too, so they have every right."""
NO_ROLE = ""
"""Of a signed-in person whose groups give them none."""


class Caller(NamedTuple):
    role: str
    """The one in which this call is made."""
    name: str
    servers: tuple[str, ...] | None = None
    """The servers that a tool server may ask for. None is all."""
    serial: str = ""
    expires: float = math.inf
    """With `serial`, this is the certificate's. For a signed-in person, that is the console's certificate."""
    signed_in_until: float | None = None
    """When the person's ID token expires. None for a caller who is known by a certificate or the socket."""
    person_roles: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @property
    def is_signed_in(self) -> bool:
        return self.signed_in_until is not None

    @property
    def roles(self) -> tuple[str, ...]:
        return self.person_roles if self.is_signed_in else (self.role,)

    @property
    def actor(self) -> str:
        return f"{self.role}/{self.name}"

    def serves(self, tool: str, issuer: str) -> bool:
        """A launcher runs its sessions' tool server, so it serves any tool, but to its own issuer's tokens alone."""
        return self.acts_for(issuer) and (self.servers is None or server_of(tool) in self.servers)

    def acts_for(self, issuer: str) -> bool:
        return self.role != Role.LAUNCHER or self.name == issuer

    def check_current(self, revocations: Revocations, now: float) -> None:
        """A connection outlives its TLS handshake, so the certificate is checked again on every call."""
        if now > self.expires:
            raise NotPermitted("Your certificate has expired. Renew it with `capgate certs renew`.")
        if self.serial and (RevocationTarget.CERTIFICATE, self.serial) in revocations:
            raise NotPermitted("Your certificate was revoked. Ask the security team for a new one.")
        if self.signed_in_until is None:
            return
        if now > self.signed_in_until + limits.CLOCK_LEEWAY_SECONDS:
            raise NotPermitted("Your sign-in has expired. Sign in again.")
        if (revocation := revocations.get((RevocationTarget.PRINCIPAL, self.name))) and revocation.block:
            raise NotPermitted(f"{quoted(self.name)} is blocked. Ask the security team.")

    def check_issuer(self, issuer: str) -> None:
        if not self.acts_for(issuer):
            raise NotPermitted(
                f"Your certificate is for the issuer {quoted(self.name)}, not {quoted(issuer)}. Check `signer:`."
            )
