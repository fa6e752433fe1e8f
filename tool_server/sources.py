"""From a server's settings to its source. Each kind is imported when it is needed: MCP's SDK is slow to load."""

from authz.config.file import Config
from tool_server.hooks import ProcessHook
from tool_server.settings import ServerSettings
from tool_server.source import Source


def make_source(config: Config, name: str, settings: ServerSettings, hook: ProcessHook) -> Source:
    """Starts nothing yet."""
    if settings.builtin:
        from tool_server.desk.source import Desk

        return Desk(config, settings)
    from tool_server.upstream.source import Upstream

    return Upstream(config, name, settings, hook)
