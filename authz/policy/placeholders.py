"""`{ticket}`, `{principal}`, `{principal.ATTR}` and `{context.KEY}` in globs, listed values and approvers."""

import itertools
import math
import re

from authz.formats.text import quoted
from authz.token.claims import ContextValue, Scope
from authz.vocabulary import limits

_PLACEHOLDER = re.compile(r"\{([^\W\d][\w.-]*)\}")
_KNOWN = re.compile(r"ticket|principal|(?:principal|context)\..+")
_MISSPELT = re.compile(r"\{\s*(?:ticket|principal|context\.[^{}]*)\s*\}")
LOOKS_LIKE_PLACEHOLDER = re.compile(r"\{\s*(?:ticket|principal|(?:principal|context)\.[\w. -]*)\s*\}")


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
        unknown += [f"{{{name}}}" for name in self.names if not _KNOWN.fullmatch(name)]
        if unknown:
            raise ValueError(
                f"{quoted(unknown[0])} is no placeholder. Use {{ticket}}, {{principal}}, {{principal.ATTR}} or "
                "{context.KEY}, with no spaces, and a name of letters, digits, _ . and -."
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
    """The scope's attributes must already include those of `principals:`. See `Policy.with_attributes`."""
    source, _, key = name.partition(".")
    found: object
    if name in ("principal", "principal.id"):
        found = scope.principal
    elif source == "ticket":
        found = scope.tickets or None
    else:
        found = (scope.attributes if source == "principal" else scope.context).get(key)
    values = tuple(found) if isinstance(found, tuple | list) else (found,)
    if "" in values or not all(isinstance(value, ContextValue) for value in values):
        raise Lacking(f"The token has no value for {{{name}}}.")
    return values
