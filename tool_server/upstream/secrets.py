"""Keeping an upstream's credentials out of what it says about itself: its log, and its errors."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from authz.config.file import VARIABLE, Config
from authz.formats.values import map_scalars
from authz.vocabulary.errors import ConfigError
from tool_server.settings import ServerSettings

_SHORTEST = 6
"""Hiding anything shorter would garble ordinary words."""
_REMEMBERED = 32
_HOLDS_A_TOKEN = re.compile("auth|cookie|credential|jwt|key|password|secret|token", re.IGNORECASE)
"""Other headers, such as a tenant's name, have values that a result may well hold for its own reasons."""


class Secrets:
    """The values of a server's `${...}`, and the credentials that were fetched for it."""

    def __init__(self, config: Config, settings: ServerSettings) -> None:
        written = [*(settings.command or ()), *settings.env.values(), *settings.headers.values(), settings.url or ""]
        self._config = config
        self._variables = [found[0] for found in VARIABLE.finditer(" ".join(written))]
        self._fetched: deque[str] = deque(maxlen=_REMEMBERED)
        self._tokens: deque[str] = deque(maxlen=_REMEMBERED)

    def add(self, headers: Mapping[str, str]) -> None:
        """Of `Bearer TOKEN`, a server may quote the token alone."""
        for name, value in headers.items():
            secret = value.split(" ", 1)[-1] if name.lower().endswith("authorization") else value
            known = self._tokens if _HOLDS_A_TOKEN.search(name) else self._fetched
            if secret not in known:
                known.append(secret)

    def hidden_in(self, text: str) -> str:
        """For a log or an error. A secret of several lines is hidden line by line, as a log comes."""
        return _without([*self._lines(), *self._fetched, *self._tokens], text)

    def hidden_in_result(self, value: Any) -> Any:
        """Hides only fetched tokens. A variable is often just a folder or a host, which a result must keep."""
        if not self._tokens:
            return value
        return map_scalars(lambda each: _without(self._tokens, each) if isinstance(each, str) else each, value)

    def _lines(self) -> Iterator[str]:
        for variable in self._variables:
            with suppress(ConfigError):
                yield from map(str.strip, self._config.expand(variable).splitlines())


def _without(secrets: Iterable[str], text: str) -> str:
    """The longest first, since one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "[hidden]")
    return text
