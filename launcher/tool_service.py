"""Starting `serve tools`. It is on this side since its servers need the launcher's sandbox and warden."""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack

from authz.client.embedded import connect
from authz.client.own_certificate import require_servers_named
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.config.listener import Listener
from authz.system import platform
from authz.telemetry.settings import telemetry
from launcher.host import apply_config
from launcher.server_hook import ServerHook
from launcher.warden import Warden
from tool_server.http.resource import ProtectedResource
from tool_server.http.serving import serve
from tool_server.http.settings import HttpSettings
from tool_server.lockfile import read_pins
from tool_server.pinning import check_names
from tool_server.service import ToolService
from tool_server.settings import server_settings

log = logging.getLogger("tool_server")

_THREAD_TURN_SECONDS = 0.0002
"""How long the loop may have to wait for a thread that does one session's long work. Python's default is 5 ms."""


async def serve_tools(config: Config, listen: str | None) -> None:
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    servers, pins = server_settings(config), read_pins(config)
    check_names(config, servers, pins)
    if endpoint := configured_endpoint(config):
        require_servers_named(endpoint, servers)
    settings = config.section("http", HttpSettings)
    resource = ProtectedResource(config, settings.oauth) if settings.oauth else None
    listener, stop = Listener.open(config, "http", settings, listen), platform.stop_event()
    with listener.socket, telemetry(config, "capgate-tools") as observing:
        async with connect(config) as connection, AsyncExitStack() as stack:
            warden = Warden(connection.endpoint.to_json(), None)  # If this process is killed, it stops the servers.
            stack.push_async_callback(asyncio.to_thread, warden.close)
            if endpoint is None:
                for name in sorted(servers.keys() - pins.keys()):
                    log.warning('Server "%s" is not pinned, so none of its tools is served. Run `capgate pin`.', name)
                await apply_config(connection, config, pins)
            async with ToolService(config, connection, ServerHook(config, connection, warden)) as service:
                if observing.monitor:
                    from tool_server.metrics import count_calls

                    count_calls(observing.monitor, service)
                log.info("listening", extra={"fields": {"address": f"{listener.url}/mcp"}})
                await serve(service, settings, listener, resource, stop)
