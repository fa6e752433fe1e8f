"""An issuer's keys. The signer holds the private halves; authz says which one is active."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from authz.client import Connection
from authz.client.wire import plain, seconds_of
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.token.keys import VERIFYING, public_jwk, thumbprint
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, Refused
from launcher.signers import issuer_name, open_signer

_ATTEMPTS = 3


class Rotation(NamedTuple):
    active: pb.Key
    replaced: pb.Key | None = None
    changed: bool = False


async def list_keys(connection: Connection, issuer: str = "") -> list[pb.Key]:
    return list((await connection.operator.ListKeys(pb.ListKeysRequest(issuer=issuer))).keys)


async def jwk_set(connection: Connection, issuer: str) -> JsonObject:
    """The public keys whose tokens are accepted."""
    keys = await list_keys(connection, issuer)
    return {"keys": [public_jwk(key.x) for key in keys if plain(key)["state"] in VERIFYING]}


def newest(keys: Iterable[pb.Key], state: pb.KeyState.ValueType) -> pb.Key | None:
    """The key in that state that was last active or, failing that, last made."""
    in_state = [key for key in keys if key.state == state]
    return max(in_state, key=lambda key: (seconds_of(key.activated), seconds_of(key.created)), default=None)


async def activate(connection: Connection, key: pb.Key, replaces: pb.Key | None) -> pb.Key:
    """Refused if the active key is no longer `replaces`."""
    request = pb.ActivateKeyRequest(kid=key.kid, replaces=replaces.kid if replaces else "")
    return (await connection.operator.ActivateKey(request)).key


class KeyRing:
    def __init__(self, config: Config, connection: Connection) -> None:
        self.issuer = issuer_name(config)
        self._signer = open_signer(config)
        self._connection = connection
        self._replacing = asyncio.Lock()

    async def active(self) -> pb.Key | None:
        return newest(await self._keys(), pb.KEY_STATE_ACTIVE)

    async def signing_key(self) -> pb.Key:
        """The active key. With none, on first use or after a revocation, a new one takes over."""
        if (key := await self.active()) is None:
            async with self._replacing:
                key = await self.active() or (await self._replace(None)).active
        await self._require_held(key)
        return key

    async def require_active_held(self) -> None:
        if active := await self.active():
            await self._require_held(active)

    async def sign(self, key: pb.Key, message: bytes) -> bytes:
        """`key` must be one that `signing_key` gave."""
        return await asyncio.to_thread(self._signer.sign, key.x, message)

    async def holds(self, key: pb.Key) -> bool:
        return await asyncio.to_thread(self._signer.holds, key.x)

    async def rotate(self, if_older_than: int = 0, take_over: bool = False) -> Rotation:
        active = await self.active()
        if active and if_older_than and time.time() - seconds_of(active.created) < if_older_than:
            return Rotation(active)
        if active and not take_over:
            await self._require_held(active)
        rotation = await self._replace(active)
        for key in await self._keys():
            if key.state in (pb.KEY_STATE_RETIRED, pb.KEY_STATE_REVOKED):
                await asyncio.to_thread(self._signer.discard, key.x)
        return rotation

    async def prepare(self) -> pb.Key:
        """The first step of a rotation alone: a published key that does not sign yet."""
        await self.require_active_held()
        return await self._waiting_key() or await self._publish_new()

    async def _replace(self, old: pb.Key | None, attempts: int = _ATTEMPTS) -> Rotation:
        """If several launchers do this at once, one activates its key, and the others use that one."""
        # If no key is active, the last one may have been stolen, and a waiting key along with it.
        new = (await self._waiting_key() if old else None) or await self._publish_new()
        try:
            return Rotation(await activate(self._connection, new, old), old, changed=True)
        except Refused:
            keys = await self._keys()
            if any(key.kid == new.kid and key.state == pb.KEY_STATE_NEXT for key in keys):
                with suppress(Refused):
                    await self._connection.operator.RetireKey(pb.RetireKeyRequest(kid=new.kid))
            active = newest(keys, pb.KEY_STATE_ACTIVE)
            if active and (old is None or active.kid != old.kid):
                return Rotation(active, old)
            if attempts == 1:
                raise
            return await self._replace(active, attempts - 1)

    async def _waiting_key(self) -> pb.Key | None:
        """A key of ours that is published but not yet active, left by `prepare` or by an interrupted rotation."""
        key = newest(await self._keys(), pb.KEY_STATE_NEXT)
        return key if key and await self.holds(key) else None

    async def _publish_new(self) -> pb.Key:
        x = await asyncio.to_thread(self._signer.create)
        try:
            return (await self._connection.operator.PublishKey(pb.PublishKeyRequest(issuer=self.issuer, x=x))).key
        except Refused:
            # Two launchers that rotate one Vault key at once may both be given its latest version.
            if published := [key for key in await self._keys() if key.kid == thumbprint(x)]:
                return published[0]
            await asyncio.to_thread(self._signer.discard, x)
            raise

    async def _require_held(self, key: pb.Key) -> None:
        if not await self.holds(key):
            raise ConfigError(
                f"The active key of issuer {quoted(self.issuer)}, {key.kid}, is not in {self._signer.place}. "
                "Use the config of the launcher that holds it. A host with its own keys needs its own `signer.issuer`. "
                "If the key was lost, or the signer has moved, run `capgate keys rotate --take-over`."
            )

    async def _keys(self) -> list[pb.Key]:
        return await list_keys(self._connection, self.issuer)
