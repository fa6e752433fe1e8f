"""From a server's settings to its source. Each kind is imported when it is needed: MCP's SDK is slow to load."""

from authz.config.file import Config
from tool_server.hooks import ProcessHook
from tool_server.settings import ServerSettings
from tool_server.source import Actor, Source


def make_source(
    config: Config, name: str, settings: ServerSettings, hook: ProcessHook, actor: Actor | None = None
) -> Source:
    """Starts nothing yet. There is no actor when a server is only asked for its definitions."""
    if settings.builtin:
        from tool_server.desk.source import Desk

        return Desk(config, settings)
    from tool_server.upstream.source import Upstream

    return Upstream(config, name, settings, hook, actor)
