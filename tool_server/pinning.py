"""Asking servers for their definitions, and pinning those that are met for the first time."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from authz.config.file import Config
from authz.formats.tools import Pins, tools_among
from authz.system.files import writing_to
from authz.vocabulary.errors import CapgateError
from tool_server.desk.definitions import DEFINITIONS
from tool_server.files.lock import file_lock
from tool_server.hooks import NO_HOOK, ProcessHook
from tool_server.lockfile import pinned_tools, read_pins, write_pins
from tool_server.settings import Servers, name_clashes, server_settings
from tool_server.sources import make_source

log = logging.getLogger(__name__)

_SEEN = "seen-servers"
"""In the state folder: an empty file for each server that has ever had a pin."""


class Discovery(NamedTuple):
    definitions: Pins
    errors: dict[str, CapgateError]


async def discover(config: Config, servers: Iterable[str], hook: ProcessHook = NO_HOOK) -> Discovery:
    """Starts the servers in parallel, and stops them again."""
    settings, found = server_settings(config), Discovery({}, {})

    async def ask(name: str) -> None:
        if settings[name].builtin:
            found.definitions[name] = dict(DEFINITIONS)
            return
        source = make_source(config, name, settings[name], hook)
        source.warns = False
        try:
            found.definitions[name] = {tool: live.tool for tool, live in (await source.definitions()).items()}
        except CapgateError as error:
            found.errors[name] = error
        finally:
            await source.close()

    await asyncio.gather(*map(ask, servers))
    return found


async def pin_new_servers(config: Config, hook: ProcessHook = NO_HOOK) -> Pins:
    """Trust on first use, and only then: deleting a pin does not earn a server a new one. Gives all the pins."""
    servers, seen = server_settings(config), config.state_folder() / _SEEN
    unseen = [name for name in servers if not (seen / name).exists()]
    pins = read_pins(config)  # In this order, since another process records a pin before it marks the server.
    if new := [name for name in unseen if name not in pins]:
        found = await discover(config, new, hook)
        for error in found.errors.values():
            log.warning("%s", error)
        async with editing_pins(config) as pins:
            for name in sorted(found.definitions.keys() - pins.keys()):
                pins[name] = found.definitions[name]
                log.info('Pinned the %d tools of server "%s" on first use.', len(tools_among(pins[name])), name)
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
