"""Who makes a call, and in which role. A certificate says so, unless the console acts for a signed-in person."""

import functools
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import grpc

from authz.client.connection import ID_TOKEN_KEY
from authz.config.file import Config
from authz.decision.caller import LOCAL, NO_ROLE, Caller
from authz.formats.roles import Role
from authz.identity.settings import console_client_id, identity_settings
from authz.system import platform
from authz.vocabulary.errors import NotPermitted

Context = grpc.aio.ServicerContext[Any, Any]
SignIn = Callable[[Caller, str], Awaitable[Caller]]
"""Takes the console and an ID token, and gives the person."""

_WIDEST_FIRST = (Role.ADMIN, Role.AUDITOR, Role.APPROVER)
_WHAT_A_ROLE_MAY: dict[str, str] = {
    Role.DEPLOYER: "read and apply the policy",
    Role.APPROVER: "read and decide requests for approval",
    Role.AUDITOR: "read",
}


class Admission:
    def __init__(self, config: Config, identify: Callable[[Context], Caller]) -> None:
        self.observers: list[Callable[[Caller], None]] = []
        """Each is told of the certificate behind every call."""
        self._identify = identify
        self._sign_in = _sign_in_of(config)

    async def admit(self, context: Context, rpc: str, roles: Collection[str]) -> Caller:
        """The caller, in the widest of their roles that is one of `roles`. Raises NotPermitted if there is none."""
        caller = self._identify(context)
        for observer in self.observers:
            observer(caller)
        id_tokens = [str(value) for key, value in context.invocation_metadata() or () if key == ID_TOKEN_KEY]
        if not id_tokens:
            if caller.role == LOCAL or caller.role in roles:
                return caller
            raise _not_permitted(f"The role {caller.role}", rpc, roles, _WHAT_A_ROLE_MAY.get(caller.role))
        if caller.role not in (Role.CONSOLE, LOCAL) or len(id_tokens) > 1:
            raise NotPermitted("Only the console may act for a signed-in person, and for one at a time.")
        person = await self._sign_in(caller, id_tokens[0])
        for role in (*person.roles, NO_ROLE):
            if role in roles:
                return person._replace(role=role)
        raise _not_permitted(f"{person.name}, whose roles are: {', '.join(person.roles) or 'none'},", rpc, roles)


def local_caller(_: object = None) -> Caller:
    return _of_os_user()


def certified_caller(context: Context) -> Caller:
    return _of_certificate(next(iter(context.auth_context().get("x509_pem_cert", ())), b""))


@functools.cache
def _of_os_user() -> Caller:
    return Caller(LOCAL, platform.os_user())


@functools.lru_cache(maxsize=1024)
def _of_certificate(pem: bytes) -> Caller:
    from authz.formats.certificates import parse_peer

    try:
        peer = parse_peer(pem)
    except ValueError as error:
        raise NotPermitted(f"Your certificate gives no role. {error}") from None
    role, names = peer.identity.role.value, peer.identity.names
    return Caller(role, peer.identity.name, names if role == Role.TOOL_SERVER else None, peer.serial, peer.expires)


def _not_permitted(who: str, rpc: str, roles: Collection[str], may: str | None = None) -> NotPermitted:
    refusal = f"may only {may}" if may else "may not do this"
    return NotPermitted(f"{who} {refusal}. This ({rpc}) takes one of the roles: {', '.join(filter(None, roles))}.")


def _sign_in_of(config: Config) -> SignIn:
    if (client_id := console_client_id(config)) is None:
        return _no_sign_in
    # These load an HTTP client, which a service with no console does not need.
    from authz.identity.person import verify_sign_in
    from authz.identity.provider import IdentityProvider

    provider = IdentityProvider(identity_settings(config))

    async def sign_in(console: Caller, id_token: str) -> Caller:
        person = await verify_sign_in(provider, id_token, client_id)
        return console._replace(
            name=person.principal,
            person_roles=tuple(role.value for role in _WIDEST_FIRST if role.value in person.roles),
            groups=tuple(person.groups),
            signed_in_until=float(person.claims["exp"]),
        )

    return sign_in


async def _no_sign_in(_: Caller, __: str) -> Caller:
    raise NotPermitted("This authz takes no sign-in. Add `identity:` and `console.client_id` to its config.")
