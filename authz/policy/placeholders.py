"""`{ticket}`, `{principal}` and `{context.KEY}` in globs and listed values."""

import itertools
import math
import re

from authz.formats.text import quoted
from authz.token.claims import ContextValue, Scope
from authz.vocabulary import limits

_PLACEHOLDER = re.compile(r"\{([^\W\d][\w.-]*)\}")
_MISSPELT = re.compile(r"\{\s*(?:ticket|principal|context\.[^{}]*)\s*\}")


class Lacking(Exception):
    """The token cannot fill a placeholder. That is always a denial, never "no match"."""


class Template:
    """Text with placeholders. Raises ValueError for one that is not known."""

    def __init__(self, text: str) -> None:
        pieces = _PLACEHOLDER.split(text)
        self.literals = pieces[0::2]
        """The text around the placeholders: one more than there are of those."""
        self.names = pieces[1::2]
        # Taken as plain text, `{ ticket }` would never match, and so `none_of` and `not_path` would withhold nothing.
        unknown = [found for literal in self.literals for found in _MISSPELT.findall(literal)]
        unknown += [f"{{{name}}}" for name in self.names if not re.fullmatch(r"ticket|principal|context\..+", name)]
        if unknown:
            raise ValueError(
                f"{quoted(unknown[0])} is no placeholder. Use {{ticket}}, {{principal}} or {{context.KEY}}, "
                "with no spaces, and a KEY of letters, digits, _ . and -."
            )

    def fillings(self, scope: Scope) -> list[tuple[ContextValue, ...]]:
        """Every way to fill the placeholders. One that stands twice has the same value in both places."""
        distinct = {name: _values_of(name, scope) for name in self.names}
        if math.prod(map(len, distinct.values())) > limits.PLACEHOLDER_FILLINGS:
            raise Lacking("The token has too many values for this rule.")
        choices = (dict(zip(distinct, values, strict=True)) for values in itertools.product(*distinct.values()))
        return [tuple(choice[name] for name in self.names) for choice in choices]

    def values(self, scope: Scope) -> list[ContextValue]:
        """A placeholder that stands alone keeps its value's type."""
        if self.literals == ["", ""]:
            return list(_values_of(self.names[0], scope))
        return [
            "".join(f"{literal}{value}" for literal, value in zip(self.literals, (*filling, ""), strict=True))
            for filling in self.fillings(scope)
        ]


def _values_of(name: str, scope: Scope) -> tuple[ContextValue, ...]:
    if name == "principal":
        return (scope.principal,)
    values = (scope.tickets or None) if name == "ticket" else scope.context.get(name.removeprefix("context."))
    if values is None or "" in values:
        raise Lacking(f"The token has no value for {{{name}}}.")
    return values
