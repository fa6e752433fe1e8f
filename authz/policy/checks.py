"""What a constraint is made of. The constraints themselves are in `constraints.py`."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import msgspec

from authz.policy.globs import Files
from authz.token.claims import Scope
from authz.vocabulary.reasons import Reason


class Fit(IntEnum):
    MISFIT = 0
    """The value has a wrong type or is malformed. No approval can mend that."""
    FAILS = 1
    HOLDS = 2


MISFIT, FAILS, HOLDS = Fit


class Setting(msgspec.Struct, gc=False):
    """What a constraint may look at beside the value."""

    scope: Scope
    files: Files | None
    """Set if this argument is a real file."""
    takes_numbers: bool
    """Whether the schema names numbers among this argument's types, so that the server may turn text into one."""
    remembers: Callable[[str, str], bool]
    """Whether the session's fact of that name holds that fingerprint."""
    is_operand: bool = False
    """Whether the value is a word of a command."""


Test = Callable[[Any, Setting], bool | Fit]
Hint = Callable[[Any, Setting], str]
"""Gives a sentence on why a value failed, where the demand alone would mislead. It never quotes the value."""
Built = tuple[Test, str] | tuple[Test, str, Hint]
"""The test of one value, and the words that end "The argument must ...". They never list what is withheld."""


class Kind(msgspec.Struct, frozen=True):
    """The definition of one constraint."""

    name: str
    build: Callable[[Any, Any], Built]
    """Takes what the policy wrote under `name`, and the map that it stands in. Raises ValueError if that is unsound."""
    written_as: Any
    """The type of what the policy writes under `name`."""
    types: tuple[type, ...]
    """The types of value that it judges. A value of any other type is a misfit."""
    reason: Reason = Reason.ARGUMENT_NOT_ALLOWED
    lists_values: bool = False
    """Whether the policy writes values of the argument itself, which `policy check` can hold against the schema."""
    expands: bool = False
    """Whether placeholders in what the policy writes are filled."""
    is_slow: bool = False
    """Whether it takes so long for each character that the text of a list must be bounded."""
    judges_lists: bool = False
    """Whether it looks at a list as a whole. All others look at each element."""


class ValueCheck(msgspec.Struct, frozen=True):
    """One constraint of a policy, ready to judge values."""

    kind: Kind
    test: Test
    demand: str
    hint: Hint | None = None

    @property
    def name(self) -> str:
        return self.kind.name

    def fit(self, value: Any, setting: Setting) -> Fit:
        if type(value) not in self.kind.types:
            return MISFIT
        result = self.test(value, setting)
        return HOLDS if result is True else FAILS if result is False else result
