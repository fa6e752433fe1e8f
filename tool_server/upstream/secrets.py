"""Keeping an upstream's credentials out of what it says about itself: its log, and its errors."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from authz.config.file import VARIABLE, Config
from authz.vocabulary.errors import ConfigError
from tool_server.settings import ServerSettings

_SHORTEST = 6
"""Hiding anything shorter would garble ordinary words."""
_REMEMBERED = 256


class Secrets:
    """The values of a server's `${...}`, and the credentials that were fetched for it."""

    def __init__(self, config: Config, settings: ServerSettings) -> None:
        written = [*(settings.command or ()), *settings.env.values(), *settings.headers.values(), settings.url or ""]
        self._config = config
        self._variables = [found[0] for found in VARIABLE.finditer(" ".join(written))]
        self._fetched: deque[str] = deque(maxlen=_REMEMBERED)

    def add(self, header_values: Iterable[str]) -> None:
        """Of `Bearer TOKEN`, a server may quote the token alone."""
        for value in header_values:
            if (secret := value.partition(" ")[2] or value) not in self._fetched:
                self._fetched.append(secret)

    def hidden_in(self, text: str) -> str:
        """Line by line, as a log comes; and the longest first, since one value may hold another."""
        for secret in sorted([*self._lines(), *self._fetched], key=len, reverse=True):
            if len(secret) >= _SHORTEST:
                text = text.replace(secret, "[hidden]")
        return text

    def hidden_in_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key == "type" else self.hidden_in_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hidden_in_json(item) for item in value]
        return self.hidden_in(value) if isinstance(value, str) else value

    def _lines(self) -> Iterator[str]:
        for variable in self._variables:
            with suppress(ConfigError):
                yield from map(str.strip, self._config.expand(variable).splitlines())
