"""CEL's `matches`, with its work counted.

The engine's own compiles the pattern at every call, and the syntax tree does not tell what a pattern costs.
So conditions call this one, which uses the same library, RE2.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from authz.formats.regex import compile_regex
from authz.policy.cel_cost import Work
from authz.vocabulary import limits

# In steps, as in cel_cost.py. At worst, a search runs every instruction of the pattern on every byte.
_RUN_INSTRUCTION = 16
_PARSE_CHARACTER = 60_000
_COMPILE_INSTRUCTION = 1000
_FAIL_TO_COMPILE = 10_000_000
# This keeps the time to compile short, where a pattern is known only when a call comes.
_LATE_PATTERN_MEMORY = 128 * limits.KIB


class Searches:
    """The searches of one evaluation. Each takes its worst case from `work` before it runs."""

    def __init__(self, compiled: Mapping[str, Any], work: Work) -> None:
        self._compiled = dict(compiled)
        self._work = work

    def search(self, text: str, pattern: str) -> bool:
        if pattern not in self._compiled:
            self._compiled[pattern] = self._compile(pattern)
        if (regex := self._compiled[pattern]) is None:
            raise ValueError("invalid regular expression")
        encoded = text.encode()
        self._work.spend((len(encoded) + 1) * regex.programsize * _RUN_INSTRUCTION)
        return regex.search(encoded) is not None

    def _compile(self, pattern: str) -> Any:
        self._work.spend(len(pattern) * _PARSE_CHARACTER)
        try:
            regex = compile_regex(pattern, memory=_LATE_PATTERN_MEMORY)
        except ValueError:
            self._work.spend(_FAIL_TO_COMPILE)
            return None
        self._work.spend(regex.programsize * _COMPILE_INSTRUCTION)
        return regex


SEARCHES: ContextVar[Searches] = ContextVar("searches")
"""Those of the evaluation that is under way. The engine passes no state of ours to a function."""


def re2_search(text: str, pattern: str) -> bool:
    return SEARCHES.get().search(text, pattern)
