"""Who is calling, from the connection's certificate alone."""

import functools
import math
from typing import Any, NamedTuple

import grpc

from authz.common import platform
from authz.common.errors import NotPermitted
from authz.common.roles import Role
from authz.common.text import quoted
from authz.common.tools import server_of
from authz.core.standing import Revocations, Target

TOOL_SERVER, LAUNCHER, APPROVER = Role.TOOL_SERVER, Role.LAUNCHER, Role.APPROVER
ADMIN, AUDITOR = Role.ADMIN, Role.AUDITOR
LOCAL = "local"
"""Whoever can open the private socket. They could open the store too, so they have every right."""


class Caller(NamedTuple):
    role: str
    name: str
    servers: tuple[str, ...] | None = None
    """The servers that a tool server may ask for. None is all."""
    serial: str = ""
    expires: float = math.inf

    @property
    def actor(self) -> str:
        return f"{self.role}/{self.name}"

    def serves(self, tool: str, issuer: str) -> bool:
        """A launcher runs its sessions' tool server, so it serves any tool, but to its own issuer's tokens alone."""
        return self.acts_for(issuer) and (self.servers is None or server_of(tool) in self.servers)

    def acts_for(self, issuer: str) -> bool:
        return self.role != LAUNCHER or self.name == issuer

    def check_current(self, revocations: Revocations, now: float) -> None:
        """On every call, since a connection outlives its handshake."""
        if now > self.expires:
            raise NotPermitted("Your certificate has expired. Renew it with `capgate certs renew`.")
        if self.serial and (Target.CERTIFICATE, self.serial) in revocations:
            raise NotPermitted("Your certificate was revoked. Ask the security team for a new one.")

    def check_issuer(self, issuer: str) -> None:
        if not self.acts_for(issuer):
            raise NotPermitted(
                f"Your certificate is for the issuer {quoted(self.name)}, not {quoted(issuer)}. Check `signer:`."
            )


def local_caller(_: object = None) -> Caller:
    return _local()


def certified_caller(context: grpc.aio.ServicerContext[Any, Any]) -> Caller:
    return _of_certificate(next(iter(context.auth_context().get("x509_pem_cert", ())), b""))


@functools.cache
def _local() -> Caller:
    return Caller(LOCAL, platform.os_user())


@functools.lru_cache(maxsize=1024)
def _of_certificate(pem: bytes) -> Caller:
    from authz.common.pki import parse_peer

    try:
        peer = parse_peer(pem)
    except ValueError as error:
        raise NotPermitted(f"Your certificate gives no role. {error}") from None
    role, names = peer.identity.role.value, peer.identity.names
    return Caller(role, peer.identity.name, names if role == TOOL_SERVER else None, peer.serial, peer.expires)
