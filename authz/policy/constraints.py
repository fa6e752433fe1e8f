"""What each constraint of the contract means, for one value."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec
import re2

from authz.common.text import quoted, visible
from authz.policy import addresses
from authz.policy.fields import fingerprint
from authz.policy.globs import Files, Glob, file_place, identifier_place
from authz.policy.model import Constraint, SeenIn
from authz.policy.placeholders import Lacking, Template
from authz.token.claims import Scope

CHOSEN = "chosen"

_TEXT = (str,)
_NUMBER = (int, float)
_SCALAR = (str, int, float, bool)


class Fit(IntEnum):
    MISFIT = 0
    """Of a wrong type, or malformed. No approval can mend that."""
    FAILS = 1
    HOLDS = 2


MISFIT, FAILS, HOLDS = Fit


class Setting(msgspec.Struct, gc=False):
    """What a constraint may look at beside the value."""

    scope: Scope
    files: Files | None
    """Set if this argument is a real file."""
    remembers: Callable[[str, str], bool]
    """Whether the session's fact of that name holds that fingerprint."""


Test = Callable[[Any, Setting], bool | Fit]


class Check(NamedTuple):
    name: str
    types: tuple[type, ...]
    test: Test
    demand: str
    """Ends "The argument must ...". It never lists what is withheld."""

    def fit(self, value: Any, setting: Setting) -> Fit:
        if type(value) not in self.types:
            return MISFIT
        result = self.test(value, setting)
        return HOLDS if result is True else FAILS if result is False else result


def seen_fact(tool: str, field: str, scope: str) -> str:
    return f"seen {scope} {tool} {field}"


def names_in(constraint: Constraint) -> list[str]:
    """The constraints that the map sets, in the order in which they are checked."""
    return [name for name in _BUILDERS if name in constraint.model_fields_set]


def build_check(constraint: Constraint, name: str) -> Check:
    """Raises ValueError if the constraint is unsound."""
    return Check(name, *_BUILDERS[name](getattr(constraint, name), constraint))


def sources_of(constraint: Constraint) -> Iterator[SeenIn]:
    if constraint.seen_in:
        yield constraint.seen_in
    for alternative in constraint.any_of or ():
        for inner in alternative:
            yield from sources_of(inner)


_Built = tuple[tuple[type, ...], Test, str]


def _ticket(_: bool, __: Constraint) -> _Built:
    return (str, int), lambda value, at: str(value) in at.scope.tickets, "be one of this session's tickets"


def _membership(listed: list[Any], ignore_case: bool) -> Test:
    """A value of a type that nothing listed has is a misfit."""
    if any(type(item) not in _SCALAR for item in listed):
        raise ValueError("List only text, numbers, true or false. On a list, the constraint holds for each element.")

    def key(item: Any) -> tuple[type, Any]:
        # In Python True == 1; in JSON they differ, while 1 and 1.0 are the same.
        kind = float if type(item) is int else type(item)
        return kind, item.casefold() if ignore_case and kind is str else item

    parsed = [(item, Template(item) if isinstance(item, str) else None) for item in listed]
    templates = [template for _, template in parsed if template and template.names]
    fixed = {key(item) for item, template in parsed if template not in templates}

    def test(value: Any, at: Setting) -> bool | Fit:
        keys = fixed.union(key(item) for each in templates for item in each.values(at.scope)) if templates else fixed
        if (wanted := key(value)) in keys:
            return True
        return MISFIT if keys and all(kind is not wanted[0] for kind, _ in keys) else False

    return test


def _equals(item: Any, constraint: Constraint) -> _Built:
    return _SCALAR, _membership([item], constraint.ignore_case), f"be {quoted(item)}"


def _one_of(listed: list[Any], constraint: Constraint) -> _Built:
    return _SCALAR, _membership(listed, constraint.ignore_case), f"be one of {quoted(listed, 300)}"


def _none_of(listed: list[Any], constraint: Constraint) -> _Built:
    is_listed = _membership(listed, constraint.ignore_case)
    return _SCALAR, lambda value, at: is_listed(value, at) is not True, "not be a value that is withheld"


def _min(bound: float, _: Constraint) -> _Built:
    return _NUMBER, lambda value, _: bool(value >= bound), f"be a number of at least {bound}"


def _max(bound: float, _: Constraint) -> _Built:
    return _NUMBER, lambda value, _: bool(value <= bound), f"be a number of at most {bound}"


def _max_length(bound: int, _: Constraint) -> _Built:
    return _TEXT, lambda value, _: len(value) <= bound, f"be text of at most {bound} characters"


def _max_items(bound: int, _: Constraint) -> _Built:
    return (list,), lambda value, _: len(value) <= bound, f"be a list of at most {bound} items"


def compile_pattern(pattern: str, ignore_case: bool = False) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture, options.case_sensitive = False, True, not ignore_case
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"Not an RE2 pattern: {visible(cause)}. RE2 has no look-around or back-references.") from None


def _pattern(pattern: str, constraint: Constraint) -> _Built:
    regex = compile_pattern(pattern, constraint.ignore_case)
    return _TEXT, lambda value, _: regex.fullmatch(value.encode()) is not None, f"match {quoted(pattern, 300)}"


def _not_pattern(pattern: str, constraint: Constraint) -> _Built:
    regex = compile_pattern(pattern, constraint.ignore_case)
    return _TEXT, lambda value, _: regex.search(value.encode()) is None, "not hold text that is withheld"


def _globs(texts: list[str], matches: Callable[..., bool], wanted: bool) -> Test:
    globs = [Glob(text) for text in texts]

    def test(value: str, at: Setting) -> bool | Fit:
        place = file_place(value, at.files) if at.files else identifier_place(value)
        if place is None:
            return MISFIT
        found = False
        for glob in globs:  # Every one, so that a placeholder that the token lacks is a denial in any order.
            found |= matches(glob, place, at.scope)
        return found is wanted

    return test


def _path(texts: list[str], _: Constraint) -> _Built:
    return _TEXT, _globs(texts, Glob.matches, True), f"be a plain path that matches {quoted(texts, 300)}"


def _not_path(texts: list[str], _: Constraint) -> _Built:
    return _TEXT, _globs(texts, Glob.could_match, False), "be a plain path that is not withheld"


def _domains(listed: list[str], extract: Callable[[str], str | None]) -> Test:
    # The wildcard counts in the author's text alone: in a token's value it is literal.
    names = [(Template(name.removeprefix("*.")), name.startswith("*.")) for name in listed]
    for name, (template, _) in zip(listed, names, strict=True):
        if not template.names:
            addresses.check_listed(name)

    def test(value: str, at: Setting) -> bool | Fit:
        allowed = [(str(name), subdomains) for template, subdomains in names for name in template.values(at.scope)]
        if (host := extract(value)) is None:
            return MISFIT
        return any(addresses.is_within(host, name, subdomains) for name, subdomains in allowed)

    return test


def _host(listed: list[str], _: Constraint) -> _Built:
    return _TEXT, _domains(listed, addresses.host_of), f"be a plain http(s) URL on {quoted(listed, 300)}"


def _email_domain(listed: list[str], _: Constraint) -> _Built:
    return _TEXT, _domains(listed, addresses.domain_of), f"be one plain address at {quoted(listed, 300)}"


def _any_of(alternatives: list[list[Constraint]], _: Constraint) -> _Built:
    for constraint in (constraint for alternative in alternatives for constraint in alternative):
        if misplaced := constraint.model_fields_set & {"max_items", "optional", "otherwise"}:
            raise ValueError(f"`{min(misplaced)}` has no meaning inside any_of. Move it beside any_of.")
    sets = [
        [build_check(each, name) for each in alternative for name in names_in(each)] for alternative in alternatives
    ]

    def fit_of(checks: list[Check], value: Any, at: Setting) -> Fit:
        try:
            return min((check.fit(value, at) for check in checks), default=HOLDS)
        except Lacking:
            return MISFIT

    def test(value: Any, at: Setting) -> Fit:
        return max((fit_of(checks, value, at) for checks in sets), default=FAILS)

    demand = ", or ".join(" and ".join(check.demand for check in checks) for checks in sets)
    return (*_SCALAR, dict), test, demand or "be one of nothing"


def _seen_in(source: SeenIn, _: Constraint) -> _Built:
    if "*" in source.tool:
        raise ValueError("`seen_in` reads one tool. Name it without a glob.")
    fact = seen_fact(source.tool, source.field, source.scope)
    which = "the latest result" if source.scope == "latest" else "a result"
    demand = f"be a value of {quoted(source.field)} in {which} of {source.tool}"
    return _SCALAR, lambda value, at: at.remembers(fact, fingerprint(value)), demand


def _chosen(_: bool, __: Constraint) -> _Built:
    return _SCALAR, lambda value, at: at.remembers(CHOSEN, fingerprint(value)), "be what the user chose in this turn"


_BUILDERS: dict[str, Callable[[Any, Constraint], _Built]] = {
    "max_items": _max_items,
    "max_length": _max_length,
    "ticket": _ticket,
    "equals": _equals,
    "one_of": _one_of,
    "none_of": _none_of,
    "min": _min,
    "max": _max,
    "pattern": _pattern,
    "not_pattern": _not_pattern,
    "path": _path,
    "not_path": _not_path,
    "host": _host,
    "email_domain": _email_domain,
    "any_of": _any_of,
    "seen_in": _seen_in,
    "chosen": _chosen,
}
