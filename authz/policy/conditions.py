"""CEL conditions.

A condition is parsed when its policy loads, but its names and types are left to `policy check`. So a stored policy
with a mistake in one rule still loads, and only that rule denies.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from authz.formats.regex import compile_regex
from authz.formats.text import quoted
from authz.policy.cel_cost import TIME_PARTS, Size, TooMuchWork, Work, estimate, measure
from authz.policy.cel_engine import VARIABLES, Unsupported, parse
from authz.policy.cel_regex import SEARCHES, Searches
from authz.policy.cel_syntax import (
    Field,
    FunctionCall,
    Literal,
    Message,
    Node,
    compared,
    operands,
    path_of,
    reads,
    text_of,
    walk,
)
from authz.vocabulary import limits
from authz.vocabulary.errors import Location

# In steps, as in cel_cost.py: to enter the engine, and to estimate one node of the tree.
_START = 20_000
_ESTIMATE_NODE = 2500
_MISSING_KEY = re.compile(r'NOT_FOUND: Key not found in map : (?:"(.*)")?')
# The engine's messages may quote a redacted argument. So the log gets only these words, by how a message begins.
_CAUSES = {
    "No matching overloads": "An operator or function is unknown, or got a type that it does not take",
    "No value with name": "A variable is unknown",
    "Applying SELECT": "A field was read of a value that is not a map",
    "Index error": "An index is out of bounds",
    "integer overflow": "Arithmetic overflow",
    "divide by zero": "Division by zero",
    "modulus by zero": "Division by zero",
    "invalid regular expression": "Function 'matches' error: the pattern is not RE2, or is too large",
    "String to Duration": "Function 'duration' error: the text is not a duration",
    "String to Timestamp": "Function 'timestamp' error: the text is not an RFC 3339 time",
    "cannot convert string": "A text is not a number",
    "Invalid timezone": "A time zone is unknown",
}


class ConditionError(Exception):
    """The condition gave neither true nor false."""


class Condition:
    """Raises ValueError for text that is not CEL."""

    def __init__(self, source: str, location: Location = ()) -> None:
        self.source = source
        self.location = location
        if len(source) > limits.CONDITION_CHARACTERS:
            raise ValueError(f"The limit is {limits.CONDITION_CHARACTERS:,} characters. Put long lists under one_of.")
        self.tree: Node = Literal((), None)
        self.fault: str | None = None
        """Why it is never evaluated, and denies every call."""
        try:
            self._program, self.tree = parse(source)
            self.fault = next(_faults(self.tree), None)
        except Unsupported as error:
            self.fault = str(error)

        # The engine copies all that it is given. So it gets only the fields that are named, unless a variable is
        # also used as a whole.
        paths = dict.fromkeys(path[:2] for path in map(path_of, reads(self.tree)) if path[0] in VARIABLES)
        self._paths = [path for path in paths if len(path) == 1 or path[:1] not in paths]
        self.variables = list(dict.fromkeys(path[0] for path in paths))
        self.arguments = None if ("args",) in paths else frozenset(path[1] for path in paths if path[0] == "args")
        """The arguments that it reads, or None if it may read any."""

        named = (path[1:] for path in map(path_of, reads(self.tree)) if path[0] == "args")
        self.argument_paths = list(dict.fromkeys(named))
        """The steps to each value that it reads among the arguments."""

        self._regexes = {}
        for pattern in self.patterns():
            with suppress(ValueError):  # It fails again when a call reaches it.
                self._regexes[pattern] = compile_regex(pattern)
        self._steps_to_start = _START + _ESTIMATE_NODE * sum(1 for _ in walk(self.tree))
        self._steps_for = functools.lru_cache(maxsize=128)(self._estimate)

    def patterns(self) -> list[str]:
        """The regular expressions that are written in it."""
        last = (text_of(each[-1]) for each in operands(self.tree, "re2_search") if each)
        return [text for text in last if text is not None]

    @functools.cached_property
    def names_of_texts(self) -> set[str]:
        """The arguments that it does nothing with but compare them with a text in quotes."""
        with_text = {id(one) for one, other in compared(self.tree) if text_of(other) is not None}
        uses = [(path_of(node)[1:], id(node) in with_text) for node in reads(self.tree) if path_of(node)[0] == "args"]
        other_uses = {steps[:1] for steps, is_compared in uses if len(steps) != 1 or not is_compared}
        return set() if () in other_uses else {steps[0] for steps, _ in uses if steps[:1] not in other_uses}

    def inputs(self, value_of: Callable[[str], Any]) -> dict[str, Any]:
        inputs = {name: value_of(name) for name in self.variables}
        if "args" in inputs:
            inputs["args"] = _only(inputs["args"], self.argument_paths)
        return inputs

    def holds(self, inputs: dict[str, Any], work: Work | None = None) -> bool:
        """Raises ConditionError or TooMuchWork. Without `work`, it has a whole budget to itself."""
        if self.fault:
            raise ConditionError(self.fault)
        work = work or Work()
        return self._evaluate(self._admit(inputs, work), work)

    def _admit(self, inputs: dict[str, Any], work: Work) -> dict[str, Any]:
        """The values for the engine. Spends all the steps of an evaluation, except those of its searches.

        The engine cuts a text or a key at its first NUL as it copies it from Python, and so none may hold one.
        The condition's own texts never take that way, and stay whole.
        """
        work.spend(self._steps_to_start)
        data: dict[str, Any] = {}
        sizes = []
        for path in self._paths:
            name, value = path[0], inputs[path[0]]
            if len(path) == 1 or not isinstance(value, dict):
                value = data[name] = _with_timestamps(value) if name in ("now", "session") else value
            else:
                fields, field = data.setdefault(name, {}), path[1]
                if field in value:
                    if "\0" in field:
                        raise ConditionError(f"The name {quoted('.'.join(path))} holds a NUL.")
                    fields[field] = _with_timestamps(value[field]) if name == "session" else value[field]
                value = fields.get(field)
            try:
                sizes.append(measure(value, work))
            except ValueError:
                raise ConditionError(f"{quoted('.'.join(path))} holds a NUL or a lone surrogate.") from None
        work.spend(self._steps_for(*sizes))
        return data

    def _estimate(self, *sizes: Size) -> int:
        return estimate(self.tree, dict(zip(self._paths, sizes, strict=True)))[1]

    def _evaluate(self, data: dict[str, Any], work: Work) -> bool:
        token = SEARCHES.set(Searches(self._regexes, work))
        try:
            result = self._program.eval(data=data)
            kind = result.type().name()
            value: Any = result.value() if kind in ("BOOL", "ERROR") else None
        except Exception as error:
            kind, value = "ERROR", str(error)
        finally:
            SEARCHES.reset(token)
        # This comes first, since `||` and `&&` can drop the error of a search that was refused.
        if work.steps_left < 0 or (kind == "ERROR" and value.startswith("INTERNAL: Iteration budget exceeded")):
            raise TooMuchWork
        if kind == "BOOL":
            return value is True
        raise ConditionError(self._cause(value) if kind == "ERROR" else "Its result is neither true nor false.")

    def _cause(self, message: str) -> str:
        if missing := _MISSING_KEY.match(message):
            if any(isinstance(node, Field) and node.name == missing[1] for node in walk(self.tree)):
                return f"There is no field {quoted(missing[1])}. Guard it with has()."
            return "A map lacks the key that was looked up. Guard it with `in`."
        detail = message.partition(": ")[2]
        cause = next((cause for start, cause in _CAUSES.items() if detail.startswith(start)), "It failed")
        return f"{cause}. Check the values and their types: CEL converts none."


def _faults(tree: Node) -> Iterator[str]:
    for node in walk(tree):
        match node:
            case Message():
                yield "It builds a protobuf message, which a condition cannot. Write a map."
            # The engine opens a zone's name as a file, so an agent must not choose it.
            case FunctionCall(children=(_, zone)) if node.function in TIME_PARTS:
                if text_of(zone) is None and path_of(zone)[:1] != ("principal",):
                    yield "A time zone must be a text in quotes, or an attribute of `principal`."
                elif "\0" in (text_of(zone) or ""):
                    yield "A time zone's name holds a NUL. Remove it."


def _only(value: Any, paths: list[tuple[str, ...]]) -> Any:
    """The value without the fields that lie on none of these paths."""
    if not isinstance(value, dict) or () in paths:
        return value
    names = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {name: _only(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}


def _with_timestamps(value: Any) -> Any:
    """The engine takes a time only as a protobuf message."""
    if isinstance(value, dict):
        return {name: _with_timestamps(each) for name, each in value.items()}
    if isinstance(value, datetime):
        return Timestamp(seconds=int(value.replace(microsecond=0).timestamp()), nanos=value.microsecond * 1000)
    return value
