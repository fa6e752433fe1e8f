"""A server's `headers`, with who is acting filled in."""

import re
from collections.abc import Mapping

from authz.config.file import Config
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from tool_server.settings import PLACEHOLDER
from tool_server.source import Actor

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile("[ -~]*")
_KEPT_PUNCTUATION = frozenset("-._~@:+|")


def can_be_sent(name: str, value: str) -> bool:
    return bool(_NAME.fullmatch(name) and _VALUE.fullmatch(value))


class Headers:
    """Raises a ConfigError for a header that can never be sent."""

    def __init__(self, config: Config, written: Mapping[str, str], actor: Actor | None) -> None:
        self._values = {
            "principal": [actor.principal] if actor and actor.principal else [],
            "session": [actor.session] if actor and actor.session else [],
            "ticket": list(actor.tickets) if actor else [],
        }
        self._templates: dict[str, tuple[list[str], list[str]]] = {}
        for name, value in written.items():
            # Variables are expanded piece by piece, so that braces in one's value are never taken for a placeholder.
            pieces = PLACEHOLDER.split(value)
            literals = [config.expand(literal) for literal in pieces[0::2]]
            if not can_be_sent(name, "x".join(literals).strip()):
                raise ConfigError(f"Its header {quoted(name)} cannot be sent. Keep it to one line of ASCII.")
            self._templates[name] = literals, pieces[1::2]
        used = {name for _, names in self._templates.values() for name in names}
        self.lacking = [name for name, values in self._values.items() if name in used and not values]
        """The placeholders that no call of this actor can fill."""

    def filled(self, decision: str) -> dict[str, str]:
        """Leaves out a header that cannot be filled, as one with {decision} is on a request that is not a call."""
        values = self._values | {"decision": [decision] if decision else []}
        headers = {}
        for header, (literals, names) in self._templates.items():
            if all(values[name] for name in names):
                # Between two free texts, the separator must not be able to stand in either.
                separators = "".join(literals[1:-1]) if {"principal", "ticket"} <= set(names) else ""
                fillings = [",".join(_encoded(value, separators) for value in values[name]) for name in names]
                headers[header] = "".join(map(str.__add__, literals, [*fillings, ""])).strip()
        return headers


def _encoded(text: str, separators: str) -> str:
    """Percent-encoding, which leaves an ordinary name or address as it is."""
    kept = _KEPT_PUNCTUATION.difference(separators)
    return "".join(
        chr(byte) if (byte < 128 and chr(byte).isalnum()) or chr(byte) in kept else f"%{byte:02X}"
        for byte in text.encode(errors="surrogatepass")
    )
