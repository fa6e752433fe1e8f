"""The launcher of one process: its authz, its keys and its warden, which all of its sessions share."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from authz.client import Connection
from authz.client.embedded import EmbeddedAuthz
from authz.client.policy import adopt_policy, policy_sections
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.formats.tools import Pins
from authz.lint.hazards import forbids_on_no_server
from authz.policy.model import Forbid, PolicyDocument
from launcher.keyring import KeyRing
from launcher.server_hook import ServerHook
from launcher.signers import signer_settings
from launcher.warden import Warden


@dataclass(frozen=True)
class Launcher:
    config: Config
    connection: Connection
    embedded: bool
    keys: KeyRing
    warden: Warden
    hook: ServerHook

    async def adopt_config(self) -> None:
        """For an embedded authz: pins the servers that are new here, and puts the config's policy in force."""
        from tool_server.pinning import pin_new_servers

        # If we lack the store's active key, the store is another config's, and its policy must not be replaced.
        await self.keys.require_active_held()
        await apply_config(self.connection, self.config, await pin_new_servers(self.config, hook=self.hook))

    @asynccontextmanager
    async def adopting_config(self) -> AsyncIterator[None]:
        """Like `adopt_config`, but a new server that is slow to start is pinned in the background."""
        from tool_server.pinning import pinning_in_background

        await self.keys.require_active_held()
        adopt = partial(apply_config, self.connection, self.config)
        async with pinning_in_background(self.config, self.connection, self.hook, adopt):
            yield


async def apply_config(connection: Connection, config: Config, pins: Pins) -> None:
    """Puts the config's policy in force in an embedded authz. Only there is every server known to be in this config."""
    forbids = config.section("forbid", list[Forbid], [])
    if problems := list(forbids_on_no_server(forbids, config.data.get("servers") or {})):
        raise config.error(problems)
    await adopt_policy(connection, config, pins)


@asynccontextmanager
async def start_launcher(config: Config, meanwhile: Callable[[], object] = lambda: None) -> AsyncIterator[Launcher]:
    """`meanwhile` is slow work, such as an import, to do while an embedded authz loads."""
    async with AsyncExitStack() as stack:
        authz = configured_endpoint(config) or EmbeddedAuthz(config)
        embedded = authz if isinstance(authz, EmbeddedAuthz) else None
        if embedded:
            stack.push_async_callback(embedded.stop)
        _check_sections(config, policy=embedded is None)
        meanwhile()
        endpoint = await authz.supervised_endpoint() if isinstance(authz, EmbeddedAuthz) else authz
        connection = await stack.enter_async_context(Connection(endpoint))
        warden = Warden(endpoint.to_json(), embedded.lifeline if embedded else None)
        stack.push_async_callback(asyncio.to_thread, warden.close)
        keys = KeyRing(config, connection)
        yield Launcher(config, connection, embedded is not None, keys, warden, ServerHook(config, connection, warden))


def _check_sections(config: Config, policy: bool) -> None:
    """Raises at the start for a mistake that a call would meet later. An embedded authz checks the policy itself."""
    from tool_server.settings import server_settings

    signer_settings(config)
    server_settings(config)
    if config.data.get("model") is not None:
        from launcher.relay.provider import ModelSettings

        config.section("model", ModelSettings)
    if config.data.get("http") is not None:
        from tool_server.http.settings import HttpSettings

        config.section("http", HttpSettings)
    if policy and (sections := policy_sections(config)):
        config.validate(PolicyDocument, sections)
