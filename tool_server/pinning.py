"""Asking servers for their definitions, and pinning those that are met for the first time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from authz.client import Connection
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.tools import Pins, tools_among
from authz.system.files import writing_to
from authz.v1 import decision_pb2, operator_pb2
from authz.vocabulary.errors import CapgateError, ConfigError
from tool_server.desk.definitions import DEFINITIONS
from tool_server.files.lock import file_lock
from tool_server.hooks import NO_HOOK, ProcessHook
from tool_server.lockfile import pinned_tools, read_pins, write_pins
from tool_server.settings import Servers, name_clashes, server_settings
from tool_server.sources import make_source
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

APPLY_LATER = "Run `capgate policy apply` to put the new pins in force."
_FIRST_USE_SECONDS = 5
_SEEN = "seen-servers"
"""In the state folder: an empty file for each server that has ever had a pin."""


class Discovery(NamedTuple):
    definitions: Pins
    errors: dict[str, CapgateError]
    capabilities: dict[str, JsonObject]
    """By server, the MCP capabilities that it announced."""


async def discover(config: Config, servers: Iterable[str], hook: ProcessHook = NO_HOOK) -> Discovery:
    """Starts the servers in parallel, and stops them again."""
    settings, found = server_settings(config), Discovery({}, {}, {})

    async def ask(name: str) -> None:
        if settings[name].builtin:
            found.definitions[name] = dict(DEFINITIONS)
            return
        source = make_source(config, name, settings[name], hook)
        source.warns = False
        try:
            found.definitions[name] = {tool: live.tool for tool, live in (await source.definitions()).items()}
            found.capabilities[name] = source.capabilities
        except CapgateError as error:
            found.errors[name] = error
        finally:
            await source.close()

    await asyncio.gather(*map(ask, servers))
    return found


async def pin_new_servers(config: Config, hook: ProcessHook = NO_HOOK) -> Pins:
    """Trust on first use, and only then: deleting a pin does not earn a server a new one. Gives all the pins."""
    new = _new_servers(config)
    return await _record_first_use(config, [await discover(config, new, hook)] if new else [])


@asynccontextmanager
async def pinning_in_background(
    config: Config, connection: Connection, hook: ProcessHook, adopt: Callable[[Pins], Awaitable[None]]
) -> AsyncIterator[None]:
    """Like `pin_new_servers`, for a client that would give up on every server while one is slow to start.

    `adopt` gets the pins that are there soon. Each slower server joins the policy in force once it has answered.
    """

    async def pin_late(discovery: Awaitable[Discovery]) -> None:
        try:
            await _record_first_use(config, [await discovery])
            async with one_at_a_time:
                await apply_pins(config, connection, "pinned on first use")
        except CapgateError as error:
            log.warning("%s", error)

    tasks, one_at_a_time = Tasks(), asyncio.Lock()
    try:
        asking = [tasks.start(discover(config, [name], hook)) for name in _new_servers(config)]
        has_others = len(server_settings(config)) > 1
        await tasks.wait(_FIRST_USE_SECONDS if has_others else None)
        late = [task for task in asking if not task.done()]
        await adopt(await _record_first_use(config, [task.result() for task in asking if task not in late]))
        for task in late:
            tasks.start(pin_late(task))
        yield
    finally:
        await tasks.close()


async def apply_pins(config: Config, connection: Connection, comment: str) -> None:
    """The lock file's pins join the policy in force. Edits to the config's policy are not applied with them."""
    version = (await connection.decisions.GetPolicyVersion(decision_pb2.GetPolicyVersionRequest())).version
    if version == 0:
        return  # There is no session to reach, and the first one applies the policy.
    in_force = (await connection.operator.GetPolicy(operator_pb2.GetPolicyRequest(version=version))).policy
    request = operator_pb2.ApplyPolicyRequest(
        policy_json=in_force.policy_json, pins_json=ijson.dump(read_pins(config)), comment=comment, replaces=version
    )
    if problems := (await connection.operator.ApplyPolicy(request)).problems:
        lines = [visible(f"  {'.'.join(problem.path)}: {problem.message}") for problem in problems]
        heading = "The policy in force does not fit the new pins, so live sessions keep the old ones:"
        raise ConfigError("\n".join([heading, *lines, f"Mend {config.name}. {APPLY_LATER}"]))


def _new_servers(config: Config) -> list[str]:
    seen = config.state_folder() / _SEEN
    unseen = [name for name in server_settings(config) if not (seen / name).exists()]
    pins = read_pins(config)  # In this order, since another process records a pin before it marks the server.
    return [name for name in unseen if name not in pins]


async def _record_first_use(config: Config, discoveries: list[Discovery]) -> Pins:
    for error in (error for found in discoveries for error in found.errors.values()):
        log.warning("%s", error)
    definitions = {name: tools for found in discoveries for name, tools in found.definitions.items()}
    servers = server_settings(config)
    if discoveries:
        async with editing_pins(config) as pins:
            earlier = dict(pins)
            for name in sorted(definitions.keys() - pins.keys()):
                # A newcomer must not take down the servers that already work.
                if clashes := name_clashes(servers, pinned_tools(earlier | {name: definitions[name]})):
                    log.warning('Server "%s" is left out. %s', name, clashes[0].message)
                    continue
                pins[name] = definitions[name]
                log.info('Pinned the %d tools of server "%s" on first use.', len(tools_among(pins[name])), name)
    pins = read_pins(config)
    check_names(config, servers, pins)
    _mark_seen(config, servers.keys() & pins.keys())
    return pins


@asynccontextmanager
async def editing_pins(config: Config) -> AsyncIterator[Pins]:
    """Gives the pins to change in place, and records them. Other processes wait their turn."""
    servers = server_settings(config)
    async with file_lock(config.state_folder() / "pins.lock", shared=False):
        pins = read_pins(config)
        yield pins
        check_names(config, servers, pins)
        if pins != read_pins(config):
            write_pins(config, pins)
        _mark_seen(config, servers.keys() & pins.keys())


def check_names(config: Config, servers: Servers, pins: Pins) -> None:
    """Raises a ConfigError if the agent would see two tools under one name."""
    if clashes := name_clashes(servers, pinned_tools(pins)):
        raise config.error(clashes)


def _mark_seen(config: Config, servers: Iterable[str]) -> None:
    seen = config.state_folder() / _SEEN
    with writing_to(seen):
        seen.mkdir(exist_ok=True)
        for name in servers:
            (seen / name).touch()
