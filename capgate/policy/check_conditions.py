"""The names in a CEL condition. The engine compiles any name, and fails only when a call reaches it."""

import re
from collections.abc import Collection, Iterator

from authz.common.errors import did_you_mean
from authz.common.text import quoted
from authz.common.tools import server_of
from authz.policy.conditions import VARIABLES, Condition
from authz.policy.policy import Policy
from authz.policy.schema import Definition
from capgate.policy import shapes
from capgate.policy.findings import Fault, Finding, across, error

FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("string", "bytes", "double", "int", "uint", "duration", "timestamp", "type", "dyn"),
    *("getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
    *("of", "ofNonZeroValue", "none", "value", "hasValue", "or", "orValue"),
)
"""The engine cannot list them, so a test calls each."""
SESSION_FIELDS = ("id", "profile", "issuer", "started", "labels")
DESK_FACTS = ("version", "department")

_MACROS = ("has", "all", "exists", "exists_one", "existsOne", "map", "filter")
_BUILT_IN_NAMES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type", "optional")
_TEXT_OR_COMMENT = re.compile(
    r"""(?<!\w)[rR](?P<raw>'''|\"\"\"|'|").*?(?P=raw)|(?P<quote>'''|\"\"\"|'|")(?:\\.|.)*?(?P=quote)|//[^\n]*""",
    re.DOTALL,
)
# These read the source after each string in it has become `"N"`, with N its index.
_BOUND = re.compile(rf"\.\s*(?:{'|'.join(_MACROS)})\s*\(\s*(\w+)\s*,")
_STEP = r'\s*(?:\.\s*(\w+)\b(?!\s*\()|\[\s*"(\d+)"\s*\])'
_FIELD = re.compile(rf"(?P<has>\bhas\s*\(\s*)?(?<![\w.])(?P<root>{'|'.join(VARIABLES)})(?P<steps>(?:{_STEP})+)")
_LABEL = re.compile(
    r'"(\d+)"\s*in\s+session\s*\.\s*labels\b'
    r'|\bsession\s*\.\s*labels\s*\.\s*(?:contains\s*\(|exists\s*\(\s*\w+\s*,\s*\w+\s*==)\s*"(\d+)"'
)
_LIST = r"(?<![\w.])(?:context\s*\.\s*\w+|tickets|session\s*\.\s*labels)\b(?!\s*[.\[(])"
_SCALAR = r'(?:"\d+"|\d+|(?<![\w.])(?:tool|principal\s*\.\s*id)\b)(?!\s*[.\[(])'
_LIST_AS_SCALAR = re.compile(rf"({_LIST})\s*[=!]=\s*{_SCALAR}|{_SCALAR}\s*[=!]=\s*({_LIST})")


def check_condition(
    condition: Condition, policy: Policy, tools: list[Definition], desks: Collection[str]
) -> Iterator[Finding]:
    """`tools` are all that it covers, or none if some are not pinned. `desks` are the built-in servers."""
    at, (code, texts) = condition.location, _without_texts(condition.source)
    bound = set(_BOUND.findall(code))
    for name in condition.program.variables():
        if name not in (*VARIABLES, *_BUILT_IN_NAMES, *bound):
            advice = did_you_mean(name, VARIABLES) or f" Put text in quotes. The variables are: {', '.join(VARIABLES)}."
            yield error(at, f"{quoted(name)} is not a variable.{advice}")
    for name in condition.program.functions():
        if name[0].isalpha() and name not in FUNCTIONS:
            advice = did_you_mean(name, {*FUNCTIONS, *_MACROS} - {name}) or " Write the condition without it."
            yield error(at, f"{quoted(name)} is not a function that conditions have, in this form.{advice}")

    marked = {label for profile in policy.profiles.values() for grant in profile.grants for label, _ in grant.marks}
    for label in (texts[int(match[1] or match[2])] for match in _LABEL.finditer(code)):
        if label not in marked:
            advice = did_you_mean(label, marked) or f" Add `marks: [{label}]` to a grant."
            yield error(at, f"No grant marks a session {quoted(label)}.{advice}")
    for name in (match[1] or match[2] for match in _LIST_AS_SCALAR.finditer(code)):
        yield error(at, f"{name} is a list, and never equals one value. Write `VALUE in {name}`.")

    fields = [(m["root"], _steps(m["steps"], texts), bool(m["has"])) for m in _FIELD.finditer(code)]
    attributes = ["id", *dict.fromkeys(name for each in policy.written.principals.values() for name in each)]
    known = {"principal": attributes, "session": SESSION_FIELDS, "tool": (), "tickets": (), "now": ()}
    if tools and all(server_of(tool.name) in desks for tool in tools):
        known["resource"] = DESK_FACTS
    for root, steps, _ in fields:
        if root in known and root not in bound and steps[0] not in known[root]:
            advice = did_you_mean(steps[0], known[root]) or f" It has: {', '.join(known[root]) or 'no fields'}."
            where = " under `principals`" if root == "principal" else ""
            yield error(at, f"{root} has no field {quoted(steps[0])}{where}.{advice}")

    def argument_faults(tool: Definition) -> Iterator[Fault]:
        # Where the condition asks which tool it is, or whether the field is there, some tools may lack it.
        guarded = "tool" in condition.variables or bool(re.search(r"\bin\s+args\b", code))
        tested = {steps[0] for root, steps, has in fields if root == "args" and has}
        for steps in (steps for root, steps, _ in fields if root == "args" and root not in bound):
            try:
                shapes.field(tool.shape, steps, closed=True)
            except shapes.NoSuchField as advice:
                name = ".".join(steps)
                message = f'The condition reads {quoted(name)}, which is not an argument of "{tool.name}".{advice}'
                yield Fault(at, name, message, guarded or steps[0] in tested)

    yield from across(tools, argument_faults)


def _without_texts(source: str) -> tuple[str, list[str]]:
    texts: list[str] = []

    def numbered(match: re.Match[str]) -> str:
        if not (quote := match["raw"] or match["quote"]):
            return " "
        texts.append(match[0][len(quote) + bool(match["raw"]) : -len(quote)])
        return f'"{len(texts) - 1}"'

    return _TEXT_OR_COMMENT.sub(numbered, source), texts


def _steps(code: str, texts: list[str]) -> tuple[str, ...]:
    return tuple(name or texts[int(index)] for name, index in re.findall(_STEP, code))
