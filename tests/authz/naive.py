"""The contract, read as plainly as possible. It shares no code with `decide`, and is held against it."""

import re
from urllib.parse import urlsplit

ALLOW, PENDING, DENY = "allow", "pending", "deny"
CONDITIONS = {
    "true": lambda arguments, scope: True,
    "false": lambda arguments, scope: False,
    "has(args.b)": lambda arguments, scope: "b" in arguments,
    "args.b == 'x'": lambda arguments, scope: arguments["b"] == "x",
    "'T-1' in tickets": lambda arguments, scope: "T-1" in scope.tickets,
}


def worst(effects):
    return max(effects, key=[ALLOW, PENDING, DENY].index, default=ALLOW)


def kind(value):
    return {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, list) else [value]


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
    if name in ("equals", "one_of", "none_of") and kind(value):
        listed = [bound] if name == "equals" else bound
        comparable = [item for item in listed if kind(item) == kind(value)]
        if name == "none_of":
            return value not in comparable
        return value in comparable if comparable or not listed else None
    if name in ("min", "max"):
        return (value >= bound if name == "min" else value <= bound) if kind(value) == "number" else None
    if kind(value) != "text":
        return None
    if name == "max_length":
        return len(value) <= bound
    if name in ("pattern", "not_pattern"):
        return bool(re.fullmatch(bound, value)) if name == "pattern" else not re.search(bound, value)
    if name == "host":
        return urlsplit(value).hostname in bound if value.startswith("https://") else None
    if name == "email_domain":
        return value.partition("@")[2] in bound if value.count("@") == 1 else None
    if {"", ".", ".."} & set(value.split("/")):
        return None
    fold = str.lower if name == "not_path" else str
    return any(glob_matches(fold(glob).split("/"), fold(value).split("/")) for glob in bound) == (name == "path")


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
    if not CONDITIONS[grant.get("when", "true")](arguments, scope):
        return DENY
    effects = [
        judge_constraint(constraint, arguments.get(name), scope)
        for name, constraints in grant.get("args", {}).items()
        for constraint in constraints
    ]
    if "approval" in grant and CONDITIONS[grant["approval"].get("when", "true")](arguments, scope):
        effects.append(PENDING)
    return worst(effects)


def judge(sections, lineage, tool, arguments):
    effects = []
    try:
        for scope in lineage:
            tools = sections["profiles"][scope.profile]["tools"]
            grants = [grant for name, grant in tools.items() if glob_matches(name.split("/"), tool.split("/"))]
            if not grants or tool not in scope.tools:
                return DENY
            effects += [judge_grant(grant, arguments, scope) for grant in grants]
            effects += [DENY for rule in sections["forbid"] if CONDITIONS[rule["when"]](arguments, scope)]
    except KeyError:
        return DENY
    return worst(effects)
