"""capgate serve tools"""

import asyncio
import logging
import sys

import click

from authz.config.file import Config
from authz.system import platform
from authz.telemetry.logs import log_as_json
from capgate.cli.options import config_option, coroutine

log = logging.getLogger("tool_server")

_THREAD_TURN_SECONDS = 0.0002
"""While a thread does one session's long work, the loop waits this long after each system call, and not 5 ms."""


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. Default: `listen` under `http:`.")
@config_option
@coroutine
async def tools(config: Config, listen: str | None) -> None:
    """Serve the config's servers as MCP at /mcp, to bearers of a token.

    It also runs the deferred calls that are approved. It never pins: run `capgate pin` first.
    """
    from authz.client.embedded import connect
    from authz.client.own_certificate import require_servers_named
    from authz.client.settings import configured_endpoint
    from authz.config.listener import Listener
    from authz.telemetry.settings import telemetry
    from launcher.host import apply_config, watched_servers
    from tool_server.http.resource import ProtectedResource
    from tool_server.http.serving import serve
    from tool_server.http.settings import HttpSettings
    from tool_server.lockfile import read_pins
    from tool_server.pinning import check_names
    from tool_server.service import ToolService
    from tool_server.settings import server_settings

    log_as_json()
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    servers, pins = server_settings(config), read_pins(config)
    check_names(config, servers, pins)
    if endpoint := configured_endpoint(config):
        require_servers_named(endpoint, servers)
    settings = config.section("http", HttpSettings)
    resource = ProtectedResource(config, settings.oauth) if settings.oauth else None
    listener, stop = Listener.open(config, "http", settings, listen), asyncio.Event()
    platform.on_stop_signal(lambda _: stop.set())
    with listener.socket, telemetry(config, "capgate-tools") as observing:
        async with connect(config) as connection, watched_servers(config, connection) as hook:
            if endpoint is None:
                for name in sorted(servers.keys() - pins.keys()):
                    log.warning('Server "%s" is not pinned, so none of its tools is served. Run `capgate pin`.', name)
                await apply_config(connection, config, pins)
            async with ToolService(config, connection, hook) as service:
                if observing.monitor:
                    from tool_server.metrics import count_calls

                    count_calls(observing.monitor, service)
                log.info("listening", extra={"fields": {"address": f"{listener.url}/mcp"}})
                await serve(service, settings, listener, resource, stop)
