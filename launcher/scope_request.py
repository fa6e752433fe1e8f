"""The scope that a session asks for, and how a sub-agent's is narrowed from its parent's."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from authz.formats.ijson import MAX_INTEGER
from authz.formats.text import quoted
from authz.token.claims import Attributes, Claims, ContextValue, Name, Scope
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Refused, did_you_mean

Context = Mapping[str, ContextValue | Sequence[ContextValue]]


@dataclass(frozen=True)
class ScopeRequest:
    """A field that is None gets its default. For a sub-agent, that is what its parent has."""

    profile: str | None = None
    principal: str | None = None
    tickets: Sequence[str] | None = None
    tools: Sequence[str] | None = None
    context: Context = field(default_factory=dict)
    attributes: Context = field(default_factory=dict)
    """What the launcher vouches for about the principal. A sub-agent always has its parent's."""

    def __post_init__(self) -> None:
        for what, name in (("profile", self.profile), ("principal", self.principal)):
            if name is not None:
                _check_name(what, name)
        for what, names in (("ticket", self.tickets), ("tool", self.tools)):
            if isinstance(names, str) or not isinstance(names, Sequence | None):
                raise ConfigError(f"The {what}s must be a list of names, not a {type(names).__name__}.")
            for name in names or ():
                _check_name(what, name)
        for what, facts in (("context", self.context), ("attribute", self.attributes)):
            for key, value in facts.items():
                _check_name("context key" if what == "context" else "name of an attribute", key)
                if isinstance(value, bytes) or not all(map(_is_context_value, _values_of(value))):
                    raise ConfigError(
                        f"{what.capitalize()} {quoted(key)}: each value must be text, a JSON number or a boolean."
                    )

    @property
    def context_claim(self) -> dict[str, tuple[ContextValue, ...]]:
        return {key: _values_of(value) for key, value in self.context.items()}

    @property
    def attributes_claim(self) -> Attributes:
        return {
            key: value if isinstance(value, ContextValue) else tuple(value) for key, value in self.attributes.items()
        }

    def under(self, parent: Claims | Scope) -> "ScopeRequest":
        """This request for a child of `parent`. Raises Refused if it asks for more."""
        principal = parent.sub if isinstance(parent, Claims) else parent.principal
        if self.principal not in (None, principal):
            raise Refused(f"A sub-agent acts for its parent's principal, {quoted(principal)}. Leave the principal out.")
        for what, asked, held in (("ticket", self.tickets, parent.tickets), ("tool", self.tools, parent.tools)):
            if extra := _first_outside(asked, held):
                raise Refused(
                    f"The parent session does not have the {what} {quoted(extra)}, so it cannot pass it on."
                    + (did_you_mean(extra, held) or " Ask for less.")
                )
        return replace(
            self,
            profile=self.profile or parent.profile,
            principal=principal,
            tickets=parent.tickets if self.tickets is None else self.tickets,
            context={**parent.context, **self.context},
            attributes=parent.attributes,
        )

    def require_tools_among(self, granted: Sequence[str]) -> None:
        if extra := _first_outside(self.tools, granted):
            raise ConfigError(
                f"{quoted(extra)} is not a tool of profile {quoted(self.profile)}, and a session can only narrow it."
                + (did_you_mean(extra, granted) or ' Name one of its tools in full, as "server/tool".')
            )


def _values_of(value: ContextValue | Sequence[ContextValue]) -> tuple[ContextValue, ...]:
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def context_of(pairs: Iterable[str]) -> dict[str, list[str]]:
    """From texts of the form KEY=VALUE. A key may repeat."""
    context: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise ConfigError(f"{quoted(pair)} is not KEY=VALUE.")
        context.setdefault(key, []).append(value)
    return context


def _first_outside(asked: Iterable[str] | None, held: Sequence[str]) -> str | None:
    return next((name for name in asked or () if name not in held), None)


def _check_name(what: str, name: object) -> None:
    try:
        msgspec.convert(name, Name).encode()
    except (msgspec.ValidationError, UnicodeError):
        raise ConfigError(
            f"{quoted(name if isinstance(name, str) else repr(name))} cannot be a {what}. "
            f"Give text of 1 to {limits.NAME_CHARACTERS} characters, with no control characters."
        ) from None


def _is_context_value(value: object) -> bool:
    if isinstance(value, str):
        return value.encode(errors="replace").decode() == value
    return abs(value) <= MAX_INTEGER if isinstance(value, int) else isinstance(value, float) and math.isfinite(value)
