"""Who is at the other end of a connection, by its certificate alone."""

import functools
from typing import Any

import grpc

from authz.decision.caller import LOCAL, Caller
from authz.formats.roles import Role
from authz.system import platform
from authz.vocabulary.errors import NotPermitted

_LOCAL_CALLER = Caller(LOCAL, platform.os_user())


def local_caller(_: object = None) -> Caller:
    return _LOCAL_CALLER


def certified_caller(context: grpc.aio.ServicerContext[Any, Any]) -> Caller:
    return _of_certificate(next(iter(context.auth_context().get("x509_pem_cert", ())), b""))


@functools.lru_cache(maxsize=1024)
def _of_certificate(pem: bytes) -> Caller:
    from authz.formats.certificates import parse_peer

    try:
        peer = parse_peer(pem)
    except ValueError as error:
        raise NotPermitted(f"Your certificate gives no role. {error}") from None
    role, names = peer.identity.role.value, peer.identity.names
    return Caller(role, peer.identity.name, names if role == Role.TOOL_SERVER else None, peer.serial, peer.expires)
