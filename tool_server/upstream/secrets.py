"""Keeping an upstream's credentials out of what it says about itself: its log, and its errors."""

from collections.abc import Iterator
from contextlib import suppress

from authz.config.file import VARIABLE, Config
from authz.vocabulary.errors import ConfigError
from tool_server.settings import ServerSettings

_SHORTEST = 6
"""Hiding anything shorter would garble ordinary words."""


class Secrets:
    """The values of a server's `${...}`."""

    def __init__(self, config: Config, settings: ServerSettings) -> None:
        written = [*(settings.command or ()), *settings.env.values(), *settings.headers.values(), settings.url or ""]
        self._config = config
        self._variables = [found[0] for found in VARIABLE.finditer(" ".join(written))]

    def hidden_in(self, text: str) -> str:
        """Line by line, as a log comes; and the longest first, since one value may hold another."""
        for secret in sorted(self._lines(), key=len, reverse=True):
            if len(secret) >= _SHORTEST:
                text = text.replace(secret, "[hidden]")
        return text

    def _lines(self) -> Iterator[str]:
        for variable in self._variables:
            with suppress(ConfigError):
                yield from map(str.strip, self._config.expand(variable).splitlines())
