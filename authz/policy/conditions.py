"""CEL conditions."""

import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from authz.common import limits
from authz.common.errors import Location
from authz.common.text import quoted

VARIABLES = ("args", "principal", "tickets", "context", "resource", "session", "tool", "now")

_USE_OF_ARGS = re.compile(r"\bargs\b(?:\s*\.\s*([A-Za-z_]\w*)\b(?!\s*(?:\(|//)))?")
# The parts of the engine's messages that hold no value. The rest may quote a redacted argument, and goes to the log.
_CAUSE = re.compile(
    r"Undefined variable or function: '\w+'|Function '\w+' error|Unsupported operation: \w+ \S{1,2} \w+"
    r"|No such overload|Arithmetic overflow|index out of bounds|(division|modulo) by zero"
)


class ConditionError(Exception):
    """The condition gave neither true nor false."""


class Condition:
    """Raises ValueError for text that is not CEL."""

    def __init__(self, source: str, location: Location = ()) -> None:
        self.source = source
        self.location = location
        # The engine recurses on a chain of operators, and a long one would overflow its stack.
        if len(source) > limits.CONDITION_CHARACTERS:
            raise ValueError(f"The limit is {limits.CONDITION_CHARACTERS:,} characters. Put long lists under one_of.")
        try:
            self.program = _cel().compile(source)
        except ValueError as error:
            found = re.search(r"<input>:\d+:(\d+): (.*?)(?: expecting .*)?$", str(error), re.MULTILINE)
            cause = f"{found[2]}, at column {found[1]}" if found else str(error)
            if "OtherError" in cause:
                cause = "it nests too deeply"
            raise ValueError(f"Not a CEL expression: {cause}.") from None
        self.variables = [name for name in self.program.variables() if name in VARIABLES]
        # The engine copies all that it is given, so a large argument that the rule does not name stays out.
        fields = _USE_OF_ARGS.findall(source)
        self.arguments = frozenset(fields) if all(fields) else None
        """The arguments that it reads, or None if it may read any."""

    def inputs(self, value_of: Callable[[str], Any]) -> dict[str, Any]:
        inputs = {name: value_of(name) for name in self.variables}
        if self.arguments is not None and "args" in inputs:
            inputs["args"] = {name: value for name, value in inputs["args"].items() if name in self.arguments}
        return inputs

    def holds(self, inputs: dict[str, Any]) -> bool:
        try:
            result = self.program.execute(inputs)
        except KeyError as error:
            if (field := str(error.args[0])) in re.split(r"""[\s.,()\[\]'"=!<>&|]""", self.source):
                raise ConditionError(f"There is no field {quoted(field)}. Guard it with has().") from None
            raise ConditionError("A map lacks the key that was looked up. Guard it with `in`.") from None
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the engine is no Exception.
            cause = known[0] if (known := _CAUSE.match(str(error))) else "It failed"
            raise ConditionError(f"{cause}. Check the values and their types: CEL converts none.") from None
        if not isinstance(result, bool):
            raise ConditionError(f"It gave a {type(result).__name__}, not true or false.")
        return result


@functools.cache
def _cel() -> Any:
    """The package imports its own command line, which takes ten times as long as the engine. So skip that."""
    if "cel" not in sys.modules:
        sys.modules["cel.cli"] = ModuleType("cel.cli")
        try:
            vars(__import__("cel")).pop("cli", None)
        finally:
            del sys.modules["cel.cli"]
    return sys.modules["cel"]
