"""The CEL engine, `cel-expr-python`: how it is set up, and what its messages mean."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from authz.formats.text import visible
from authz.policy.cel_regex import re2_search
from authz.policy.cel_syntax import FunctionCall, Node, tree_of, walk

if TYPE_CHECKING:
    from cel_expr_python.cel import Env, Expression

VARIABLES = {
    "args": "map<string,dyn>",
    "principal": "map<string,dyn>",
    "tickets": "list<string>",
    "context": "map<string,list<dyn>>",
    "resource": "map<string,dyn>",
    "session": "map<string,dyn>",
    "tool": "string",
    "now": "timestamp",
}
"""Each with the type that it is checked as."""

# The engine lets us neither add a macro nor replace a function, so these calls are renamed in the source.
_ALIASES = {"existsOne": "exists_one"}
_REPLACEMENTS = {"matches": "re2_search"}

_COMPLAINT = re.compile(r"ERROR: <input>:-?\d+:(-?\d+): (.*)")
_TOO_DEEP = re.compile("Exceeded max recursion|Expression recursion")
# A stored policy may break these rules, and it must still load.
_NEWER_MACRO_RULE = re.compile(r"opt(?:Flat)?Map\(|\w+\(\) variable name cannot be")
# The checker wants one type on both sides, but the evaluator compares any two numbers.
_NUMBERS = r"(?:list\()?(?:int|uint|double)\)?"
_MIXED_NUMBERS = re.compile(rf"'(?:_[<>=!]=?_|@in)' applied to '\({_NUMBERS}, {_NUMBERS}\)'")


class Unsupported(Exception):
    """The text has CEL's grammar, but cannot be evaluated."""


def parse(source: str) -> tuple["Expression", Node]:
    """Checks no names or types. Raises ValueError for a syntax error, or Unsupported."""
    if any("\ud800" <= character <= "\udfff" for character in source):
        raise ValueError("Not a CEL expression: it holds a lone surrogate.")
    return _parse(_renamed(source, _ALIASES | _REPLACEMENTS))


def type_errors(source: str) -> Iterator[str]:
    """The checker's complaints about a source that parses."""
    try:
        result = _environment(checking=True).compile(_renamed(source, _ALIASES)).return_type().name()
    except RuntimeError as error:
        complaints = [message for _, message in _COMPLAINT.findall(str(error))] or [str(error)]
        yield from (message for message in complaints if not _MIXED_NUMBERS.search(message))
    else:
        if result not in ("BOOL", "DYN"):
            yield f"it gives {result.lower()}, not true or false"


def _parse(source: str) -> tuple["Expression", Node]:
    try:
        program = _environment(checking=False).compile(source, disable_check=True)
    except RuntimeError as error:
        found = _COMPLAINT.search(str(error))
        if not found or _TOO_DEEP.match(found[2]):
            raise Unsupported("It nests too deeply. Split it into several conditions.") from None
        cause = visible(found[2].removeprefix("Syntax error: ").partition(" expecting ")[0])
        kind = Unsupported if _NEWER_MACRO_RULE.match(cause) else ValueError
        raise kind(f"Not a CEL expression: {cause}, at column {found[1]}.") from None
    return program, tree_of(program.serialize())


def _renamed(source: str, names: dict[str, str]) -> str:
    # A round may rename a word in a comment between a name and its parenthesis. The next round gets the name.
    while calls := [
        node for node in walk(_parse(source)[1]) if isinstance(node, FunctionCall) and node.function in names
    ]:
        for call in sorted(calls, key=lambda call: -call.offset):
            start = source.rindex(call.function, 0, call.offset)
            source = source[:start] + names[call.function] + source[start + len(call.function) :]
    return source


@functools.cache
def _environment(checking: bool) -> "Env":
    # Loading the engine takes tens of milliseconds, which a policy with no condition should not pay.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_optional, ext_strings

    extensions: list[Any] = [ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    # The default parser refuses `[,]` and `{,}`, which CEL's grammar has.
    options = cel.Options(enable_pratt_parser=False)
    if checking:
        types = {name: cel.Type(kind) for name, kind in VARIABLES.items()}
        return cel.NewEnv(variables=types, extensions=extensions, options=options)
    texts = [cel.Type.STRING, cel.Type.STRING]
    overloads = [
        cel.Overload(name, cel.Type.BOOL, texts, is_member=name == "method", impl=re2_search)
        for name in ("function", "method")
    ]
    functions = [cel.FunctionDecl("re2_search", overloads)]
    types = dict.fromkeys(VARIABLES, cel.Type.DYN)
    return cel.NewEnv(variables=types, extensions=extensions, functions=functions, options=options)
