"""The manual, read as plainly as possible. It shares no code with `decide`, and is held against it."""

import json
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

ALLOW, PENDING, DENY = "allow", "pending", "deny"
CONDITIONS = {
    "true": lambda arguments, scope: True,
    "false": lambda arguments, scope: False,
    "has(args.b)": lambda arguments, scope: "b" in arguments,
    "args.b == 'x'": lambda arguments, scope: arguments["b"] == "x",
    "args.b != 7": lambda arguments, scope: arguments["b"] != 7,
    "'T-1' in tickets": lambda arguments, scope: "T-1" in scope.tickets,
}


def worst(effects):
    return max(effects, key=[ALLOW, PENDING, DENY].index, default=ALLOW)


def kind(value):
    return {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, list) else [value]


def is_parsed_again(value):
    """For an argument whose schema names no type."""
    with suppress(TypeError, ValueError):
        return kind(json.loads(value)) is None
    return False


def numbers_in(value):
    if kind(value) != "text":
        return [float(value)]
    found = []
    for read in (float, lambda text: int(text, 0), lambda text: int(text, 8) if text[0] == "0" else None):
        with suppress(ValueError):
            found.append(read(value.strip() or "0"))
    return found


def is_spelling_of(listed, value):
    word = value.strip() if kind(value) == "text" else json.dumps(value)
    if kind(listed) == "boolean":
        words = "true t yes y on enabled 1" if listed else "false f no n off disabled 0"
        return word.lower() in words.split() if kind(value) == "text" else value == listed
    if kind(listed) == "number":
        return listed in numbers_in(value)
    listed = listed.strip()
    if re.fullmatch("0|[1-9][0-9]*|true|false", listed) and is_spelling_of(json.loads(listed), value):
        return True
    return tidy(word) == tidy(listed)


def tidy(path):
    kept = []
    for segment in path.split("/"):
        if segment == ".." and kept:
            kept.pop()
        elif segment not in ("", "."):
            kept.append(segment)
    return kept


def may_be(answer, condition, arguments, scope):
    """Whether the condition gives that answer, as `b` was sent or as a server may convert it."""

    def gives(b):
        return CONDITIONS[condition](arguments | {"b": b}, scope) == answer

    if CONDITIONS[condition](arguments, scope) == answer:
        return True
    lists_what_is_allowed = "b" not in arguments or gives("something unknown")
    return not lists_what_is_allowed and any(map(gives, [arguments["b"].strip(), *numbers_in(arguments["b"])[:1]]))


def glob_matches(glob, path):
    if not glob:
        return not path
    if glob[0] == "**":
        return any(glob_matches(glob[1:], path[skip:]) for skip in range(len(path) + 1))
    pattern = ".*".join(map(re.escape, glob[0].split("*")))
    return bool(path and re.fullmatch(pattern, path[0], re.DOTALL)) and glob_matches(glob[1:], path[1:])


def holds(name, bound, value, scope):
    """True, False, or None for a value of the wrong type."""
    if name == "any_of":
        each = [[holds(n, b, value, scope) for n, b in alternative.items()] for alternative in bound]
        return True if any(map(all, each)) else None if all(None in results for results in each) else False
    if name == "ticket":
        return str(value) in scope.tickets if type(value) in (str, int) else None
    if name == "none_of" and kind(value):
        return not any(is_spelling_of(item, value) for item in bound)
    if name in ("equals", "one_of") and kind(value):
        if kind(value) == "number" and abs(value) >= 2**53:
            return None
        listed = [bound] if name == "equals" else bound
        comparable = [item for item in listed if kind(item) == kind(value)]
        return value in comparable if comparable or not listed else None
    if name in ("min", "max"):
        return (value >= bound if name == "min" else value <= bound) if kind(value) == "number" else None
    if kind(value) != "text":
        return None
    if name == "max_length":
        return len(value) <= bound
    if name == "pattern":
        return bool(re.fullmatch(bound, value))
    if name == "not_pattern":
        return not re.search(bound, value) and not re.search(bound, value.strip())
    if name == "host":
        return urlsplit(value).hostname in bound if value.startswith("https://") else None
    if name == "email_domain":
        return value.partition("@")[2] in bound if value.count("@") == 1 else None
    paths = [value, value.strip(), unquote(value.strip())]
    if any({"", ".", ".."} & set(path.split("/")) for path in paths):
        return None
    if name == "path":
        return any(glob_matches(glob.split("/"), value.split("/")) for glob in bound)
    return not any(glob_matches(glob.lower().split("/"), path.lower().split("/")) for glob in bound for path in paths)


def judge_constraint(constraint, value, scope):
    leaves = flat(value)
    if None in leaves and not constraint.get("optional"):
        return DENY
    results = []
    for name, bound in constraint.items():
        if name == "max_items" and value is not None:
            results.append(len(value) <= bound if isinstance(value, list) else None)
        elif name not in ("optional", "otherwise", "max_items"):
            results += [holds(name, bound, leaf, scope) for leaf in leaves if leaf is not None]
    if all(results):
        return ALLOW
    return PENDING if constraint.get("otherwise") == "ask" and None not in results else DENY


def judge_grant(grant, arguments, scope):
    if "args" in grant and "other_args" not in grant and set(arguments) - set(grant["args"]):
        return DENY
    if may_be(False, grant.get("when", "true"), arguments, scope):
        return DENY
    effects = [
        judge_constraint(constraint, arguments.get(name), scope)
        for name, constraints in grant.get("args", {}).items()
        for constraint in constraints
    ]
    if "approval" in grant and may_be(True, grant["approval"].get("when", "true"), arguments, scope):
        effects.append(PENDING)
    return worst(effects)


def judge(sections, lineage, tool, arguments):
    if any(map(is_parsed_again, arguments.values())):
        return DENY
    effects = []
    try:
        for scope in lineage:
            tools = sections["profiles"][scope.profile]["tools"]
            grants = [grant for name, grant in tools.items() if glob_matches(name.split("/"), tool.split("/"))]
            if not grants or tool not in scope.tools:
                return DENY
            effects += [judge_grant(grant, arguments, scope) for grant in grants]
            effects += [DENY for rule in sections["forbid"] if may_be(True, rule["when"], arguments, scope)]
    except KeyError:
        return DENY
    return worst(effects)
