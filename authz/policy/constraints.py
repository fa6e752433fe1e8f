"""Every constraint of the policy language.

Each is one function under `@constraint`. The config's model and JSON schema, the words that stand alone, and what
`policy check` knows of types all follow from these definitions. Within a map, they are checked in this file's order.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, create_model, model_validator

from authz.config.model import Model, Text
from authz.formats.fields import fingerprint
from authz.formats.regex import compile_regex
from authz.formats.text import quoted, visible
from authz.formats.values import as_list
from authz.policy import addresses, shell, spellings, words
from authz.policy.checks import FAILS, HOLDS, MISFIT, Built, Fit, Kind, Setting, Test, ValueCheck
from authz.policy.globs import Glob, Place, file_place, identifier_place
from authz.policy.placeholders import Lacking, Template
from authz.policy.scalars import Count, Number, ToolPattern
from authz.vocabulary.errors import Location
from authz.vocabulary.reasons import Reason

CHOSEN = "chosen"
TYPED = "typed"
KINDS: dict[str, Kind] = {}

_BEFORE_CONDITION = "\x1f"
_TEXT = (str,)
_NUMBER = (int, float)
_SCALAR = (str, int, float, bool)
_WORD = Literal[True]
"""A constraint that is written as this may also stand alone, as a word."""


class Modifiers(Model):
    """The keys of a map that check nothing themselves."""

    any: Literal[True] | None = None
    ignore_case: bool = False
    optional: bool = False
    otherwise: Literal["deny", "ask"] = "deny"
    scheme: Literal["required", "optional"] = "required"

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if unchecked := cls.model_fields.keys() - KINDS.keys() - Modifiers.model_fields.keys():
            raise TypeError(f"Nothing checks `{min(unchecked)}`. Define it with @constraint, and not as a field.")


_Build = Callable[[Any, Modifiers], Built]


def constraint(written_as: Any, types: tuple[type, ...], **traits: Any) -> Callable[[_Build], _Build]:
    """Defines the constraint that the function `_NAME` builds. `Kind` explains the parameters."""

    def define(build: _Build) -> _Build:
        name = build.__name__.removeprefix("_")
        KINDS[name] = Kind(name, build, written_as, types, judges_lists=list in types, **traits)
        return build

    return define


# Sizes


@constraint(Count, (list,))
def _max_items(bound: int, _: Modifiers) -> Built:
    return lambda value, _: len(value) <= bound, f"be a list of at most {bound} items"


@constraint(Count, _TEXT)
def _max_length(bound: int, _: Modifiers) -> Built:
    def test(value: str, at: Setting) -> bool:
        return len(value) <= bound and all(len(text) <= bound for text in _number_spelt_out(value, at))

    return test, f"be text of at most {bound} characters"


def _number_spelt_out(value: str, at: Setting) -> list[str]:
    """Gives "1000" for "1e3", where the server may read the text as a number."""
    number = spellings.as_number(value) if at.takes_numbers and value else None
    is_spelt_out = value.isascii() and value.isdigit() and not value.startswith("0")
    return [] if number is None or is_spelt_out else [str(number)]


# Listed values


@constraint(_WORD, (str, int), reason=Reason.TICKET_OUT_OF_SCOPE)
def _ticket(_: bool, __: Modifiers) -> Built:
    return lambda value, at: str(value) in at.scope.tickets, "be one of this session's tickets"


@constraint(Any, _SCALAR, lists_values=True, expands=True)
def _equals(item: Any, modifiers: Modifiers) -> Built:
    return _membership([item], modifiers.ignore_case), f"be {quoted(item)}"


@constraint(list[Any], _SCALAR, lists_values=True, expands=True)
def _one_of(listed: list[Any], modifiers: Modifiers) -> Built:
    return _membership(listed, modifiers.ignore_case), f"be one of {quoted(listed, 300)}"


@constraint(list[Any], _SCALAR, lists_values=True, expands=True)
def _none_of(listed: list[Any], modifiers: Modifiers) -> Built:
    literals, templates = _literals_and_templates(listed)
    fixed = spellings.DenyList(literals, modifiers.ignore_case)

    @functools.lru_cache(maxsize=1, typed=True)  # Each element of a list asks for the same one.
    def filled(*values: Any) -> spellings.DenyList:
        return spellings.DenyList(values, modifiers.ignore_case)

    def test(value: Any, at: Setting) -> bool:
        if templates and value in filled(*(item for template in templates for item in template.values(at.scope))):
            return False
        return value not in fixed

    return test, "not be a value that is withheld"


def _literals_and_templates(listed: list[Any]) -> tuple[list[Any], list[Template]]:
    if any(type(item) not in _SCALAR for item in listed):
        raise ValueError("List only text, numbers, true or false. On a list, the constraint holds for each element.")
    literals, templates = [], []
    for item in listed:
        if isinstance(item, str) and (template := Template(item)).names:
            templates.append(template)
        else:
            literals.append(item)
    return literals, templates


def _membership(listed: list[Any], ignore_case: bool) -> Test:
    """A value of a type that nothing listed has is a misfit. So is a number too large to name one integer."""

    def key(item: Any) -> tuple[type, Any]:
        # In Python True == 1; in JSON they differ, while 1 and 1.0 are the same.
        kind = float if type(item) is int else type(item)
        return kind, item.casefold() if ignore_case and kind is str else item

    literals, templates = _literals_and_templates(listed)
    fixed = set(map(key, literals))

    def test(value: Any, at: Setting) -> bool | Fit:
        keys = fixed.union(key(item) for each in templates for item in each.values(at.scope)) if templates else fixed
        if spellings.is_rounded(value):
            return MISFIT
        if (wanted := key(value)) in keys:
            return True
        return MISFIT if keys and all(kind is not wanted[0] for kind, _ in keys) else False

    return test


# Numbers


@constraint(Number, _NUMBER)
def _min(bound: float, _: Modifiers) -> Built:
    return lambda value, _: bool(value >= bound), f"be a number of at least {bound}"


@constraint(Number, _NUMBER)
def _max(bound: float, _: Modifiers) -> Built:
    return lambda value, _: bool(value <= bound), f"be a number of at most {bound}"


# Patterns


@constraint(str, _TEXT)
def _pattern(pattern: str, modifiers: Modifiers) -> Built:
    regex = _regex_of(pattern, modifiers)

    def test(value: str, _: Setting) -> bool:
        if not regex.fullmatch(value.encode()):
            return False
        urls = spellings.url_readings(value)
        return not (urls and spellings.leads_elsewhere(value)) or all(regex.fullmatch(url.encode()) for url in urls)

    return test, f"match {quoted(pattern, 300)}"


@constraint(str, _TEXT)
def _not_pattern(pattern: str, modifiers: Modifiers) -> Built:
    regex = _regex_of(pattern, modifiers)

    def test(value: str, at: Setting) -> bool:
        texts = {value, spellings.trimmed(value), *_number_spelt_out(value, at), *spellings.url_readings(value)}
        return not any(regex.search(text.encode()) for text in texts)

    return test, "not hold text that is withheld"


def _regex_of(pattern: str, modifiers: Modifiers) -> Any:
    try:
        return compile_regex(pattern, modifiers.ignore_case)
    except ValueError as cause:
        advice = "RE2 has no look-around or back-references."
        raise ValueError(f"Not an RE2 pattern: {visible(str(cause))}. {advice}") from None


# Paths


def _path_hint(value: str, at: Setting) -> str:
    if not (places := _places(value, at)) and not at.files:
        return (
            "Its server was not started with it under `paths`, so it is read as a name: "
            "one with no leading slash, no backslash, and no empty, . or .. segment."
        )
    if places and places[0].relative is None:
        return "This file is outside the first root, where relative globs start, so only an absolute glob can match it."
    return ""


@constraint(list[Text], _TEXT, expands=True, is_slow=True)
def _path(texts: list[str], _: Modifiers) -> Built:
    globs = [Glob(text) for text in texts]

    def test(value: str, at: Setting) -> bool | Fit:
        if not (places := _places(value, at)):
            return MISFIT
        # Every glob is tried, so that a placeholder that the token lacks is a denial in any order.
        return True in [glob.matches(places[0], at.scope) for glob in globs]

    return test, f"be a plain path that matches {quoted(texts, 300)}", _path_hint


@constraint(list[Text], _TEXT, expands=True, is_slow=True)
def _not_path(texts: list[str], _: Modifiers) -> Built:
    globs = [Glob(text) for text in texts]

    def test(value: str, at: Setting) -> bool | Fit:
        if not (places := _places(value, at)):
            return MISFIT
        return sum(glob.could_match(place, at.scope) for place in places for glob in globs) == 0

    return test, "be a plain path that is not withheld", lambda value, at: "" if at.files else _path_hint(value, at)


def _places(value: str, at: Setting) -> list[Place]:
    """Where the path leads as it is spelt, and then once it is trimmed or decoded. Empty unless all are plain."""
    if at.is_operand:  # People write ./tests and tests/ for tests.
        value = value.removeprefix("./").removesuffix("/")
    if at.files:
        places = [file_place(value, at.files)]
    elif (as_spelt := identifier_place(value)) is None:
        return []
    elif (trimmed := spellings.trimmed(value)) == value and "%" not in value:
        return [as_spelt]
    else:
        # Doubled and trailing slashes lead nowhere else, and an id may hold an encoded URL.
        decoded = re.sub("/+", "/", unquote(trimmed)).removesuffix("/")
        places = [as_spelt, *map(identifier_place, {trimmed, decoded} - {value})]
    return [place for place in places if place] if all(places) else []


# Addresses


@constraint(list[Text], _TEXT, expands=True)
def _host(listed: list[str], modifiers: Modifiers) -> Built:
    extract = addresses.host_with_optional_scheme if modifiers.scheme == "optional" else addresses.host_of
    return _domains(listed, extract), f"be a plain http(s) URL on {quoted(listed, 300)}"


@constraint(list[Text], _TEXT, expands=True)
def _email_domain(listed: list[str], _: Modifiers) -> Built:
    return _domains(listed, addresses.domain_of), f"be one plain address at {quoted(listed, 300)}"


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


# Commands


class ShellForm(Model):
    run: Text
    """The words that the command begins with."""
    flags: list[Text] = []
    operands: "Constraints | None" = None


@constraint(list[ShellForm], _TEXT, is_slow=True)
def _shell(forms: list[ShellForm], _: Modifiers) -> Built:
    demand = "be one simple command, with no operator, redirection, variable or wildcard"
    return _commands(forms, shell.words_of, demand)


@constraint(list[ShellForm], (list,), is_slow=True)
def _argv(forms: list[ShellForm], _: Modifiers) -> Built:
    demand = "list the words of one command, with no operator, redirection, variable or wildcard"
    return _commands(forms, shell.plain_words, demand)


def _commands(written: list[ShellForm], read: Callable[[Any], list[str] | None], demand: str) -> Built:
    forms = list(map(_command_form, written))

    def faults(value: Any, at: Setting) -> list[str]:
        """For each form that the command begins with, why it does not have that form, or "" if it does."""
        words, as_operand = read(value) or [], Setting(at.scope, None, False, at.remembers, is_operand=True)
        return [form.fault(words, as_operand) for form in forms if form.begins(words)]

    listed = "; or ".join(form.demand for form in forms) or "none"
    return (
        lambda value, at: "" in faults(value, at),
        f"{demand}, of the form {listed}",
        lambda value, at: next(iter(faults(value, at)), ""),
    )


def _command_form(form: ShellForm) -> shell.Form:
    for each in form.operands or ():
        if misplaced := each.model_fields_set & {"optional", "otherwise"}:
            raise ValueError(f"`{min(misplaced)}` has no meaning under operands. Move it beside shell.")
    checks = [each.check(kind) for each in form.operands or () for kind in each.kinds]
    return shell.Form(form.run, form.flags, None if form.operands is None else checks)


# Alternatives


@constraint(list["Constraints"], (*_SCALAR, dict), is_slow=True)
def _any_of(alternatives: "list[list[Constraint]]", _: Modifiers) -> Built:
    for inner in (inner for alternative in alternatives for inner in alternative):
        if misplaced := inner.model_fields_set & BESIDE_ANY_OF:
            raise ValueError(f"`{min(misplaced)}` has no meaning inside any_of. Move it beside any_of.")
    sets = [[each.check(kind) for each in alternative for kind in each.kinds] for alternative in alternatives]

    def fit_of(checks: list[ValueCheck], value: Any, at: Setting) -> Fit:
        try:
            return min((check.fit(value, at) for check in checks), default=HOLDS)
        except Lacking:
            return MISFIT

    def test(value: Any, at: Setting) -> Fit:
        return max((fit_of(checks, value, at) for checks in sets), default=FAILS)

    demand = ", or ".join(" and ".join(check.demand for check in checks) for checks in sets)
    return test, demand or "be one of nothing"


# Provenance


class SeenIn(Model):
    tool: ToolPattern
    field: Text | None = None
    """Left out, the value may stand anywhere in the result's text or fields."""
    when: Text | None = None
    """A condition on the call whose result counts."""
    scope: Literal["latest", "session"] = "session"

    @property
    def watch(self) -> str:
        """Names what is remembered of the tool's results. A changed condition starts afresh."""
        return (self.field or "") + (_BEFORE_CONDITION + fingerprint(self.when) if self.when else "")


def field_watched(watch: str) -> str:
    """Empty for the whole result."""
    return watch.partition(_BEFORE_CONDITION)[0]


@constraint(SeenIn, _SCALAR)
def _seen_in(source: SeenIn, _: Modifiers) -> Built:
    if "*" in source.tool:
        raise ValueError("`seen_in` reads one tool. Name it without a glob.")
    fact = seen_fact(source.tool, source.watch, source.scope)
    which = f"{'the latest' if source.scope == 'latest' else 'a'} result of {source.tool}"
    which += " that the policy trusts" if source.when else ""
    if source.field is None:
        return _stands_in(fact), f"stand, as a whole, in {which}"
    return _remembered(fact), f"be a value of {quoted(source.field)} in {which}"


@constraint(_WORD, (str, int, float), is_slow=True)
def _typed(_: bool, __: Modifiers) -> Built:
    return _stands_in(TYPED), "stand, as a whole, in what the user typed"


@constraint(_WORD, _SCALAR)
def _chosen(_: bool, __: Modifiers) -> Built:
    return _remembered(CHOSEN), "be what the user chose in this turn"


def _remembered(fact: str) -> Test:
    # A fingerprint holds a number as a double, so a very large id shares its fingerprint with its neighbours.
    def test(value: Any, at: Setting) -> bool | Fit:
        if spellings.is_rounded(value):
            return MISFIT
        return any(at.remembers(fact, fingerprint(each)) for each in _as_people_write(value, at))

    return test


def _stands_in(fact: str) -> Test:
    def test(value: Any, at: Setting) -> bool | Fit:
        if spellings.is_rounded(value):
            return MISFIT
        # A file's name with no dot or slash, such as "credentials", may be just a word of the text.
        names = (each for each in _as_people_write(value, at) if each is value or "." in each or "/" in each)
        ways = (way for each in names for way in words.ways_to_stand(each))
        return any(all(at.remembers(fact, digest) for digest in digests) for digests in ways)

    return test


def _as_people_write(value: Any, at: Setting) -> list[Any]:
    """A file's path arrives resolved, but people and tools also name the file from the root."""
    place = file_place(value, at.files) if at.files and type(value) is str else None
    relative = "/".join(place.relative or ()) if place else ""
    return [value, relative, f"./{relative}"] if relative else [value]


def seen_fact(tool: str, watch: str, scope: str) -> str:
    return f"seen {scope} {tool} {watch}"


def maps_within(at: Location, written: "Constraint") -> Iterator[tuple[Location, "Constraint"]]:
    """The map itself, and every map under its `any_of`, `shell` and `argv`."""
    yield at, written
    nested: list[tuple[Location, Any]] = [(("any_of", index), maps) for index, maps in enumerate(written.any_of or ())]
    for key in ("shell", "argv"):
        forms = enumerate(getattr(written, key) or ())
        nested += [((key, index, "operands"), form.operands or ()) for index, form in forms]
    for steps, maps in nested:
        for position, inner in enumerate(maps):
            yield from maps_within((*at, *steps, position), inner)


# What follows from the definitions. A new constraint goes above this line.

WORDS = ("any", *(name for name, kind in KINDS.items() if kind.written_as is _WORD))
BESIDE_ANY_OF = {"optional", "otherwise", *(name for name, kind in KINDS.items() if kind.judges_lists)}

_FIELDS: dict[str, Any] = {name: (kind.written_as | None, None) for name, kind in KINDS.items()}
_Keys: Any = create_model("_Keys", __base__=Model, __module__=__name__, **_FIELDS)


class Constraint(Modifiers, _Keys):
    """One map of constraints on an argument. All of them must hold."""

    if TYPE_CHECKING:  # mypy cannot see the fields that come from the definitions.

        def __getattr__(self, name: str) -> Any: ...

    @property
    def kinds(self) -> list[Kind]:
        """The constraints that this map sets, in the order in which they are checked."""
        return [kind for name, kind in KINDS.items() if name in self.model_fields_set]

    def check(self, kind: Kind) -> ValueCheck:
        """Raises ValueError if that constraint is unsound."""
        return ValueCheck(kind, *kind.build(getattr(self, kind.name), self))

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.kinds or self.model_fields_set & {"any", "optional"}):
            raise ValueError("This map has no constraint. Add one, or write `any`.")
        if "scheme" in self.model_fields_set and self.host is None:
            raise ValueError("`scheme` has a meaning only beside `host`. Move it there, or remove it.")
        return self


def _word_as_map(value: Any) -> Any:
    if isinstance(value, str) and value not in WORDS:
        words = ", ".join(WORDS)
        raise ValueError(f"{quoted(value)} is not a constraint. Write {words}, or a map such as {{equals: ...}}.")
    return {value: True} if isinstance(value, str) else value


_Word: Any = Literal[WORDS]
_OneConstraint = Annotated[Constraint, BeforeValidator(_word_as_map, json_schema_input_type=Constraint | _Word)]
Constraints = Annotated[
    list[_OneConstraint],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=list[_OneConstraint] | _OneConstraint),
]
