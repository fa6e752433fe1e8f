"""From the values that calls had to constraints that they all meet. An agent's text stays literal."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from authz.formats import ijson
from authz.formats.fields import Steps, elements, values_at
from authz.formats.ijson import JsonObject
from authz.lint import shapes
from authz.policy.globs import Files, Glob, Place, file_place
from authz.policy.placeholders import Template
from authz.policy.schema import PinnedDefinition
from authz.policy.shape import Shape
from authz.token.claims import Scope
from tool_server.files.kinds import words_of

LISTED_VALUES = 20
LISTED_CHARACTERS = 120
_IDENTIFIER = re.compile(r"(^|[._-]|(?<=[a-z])(?=[A-Z]))(?i:ids?|number)$")
_CONTENT = {
    *("content", "contents", "text", "body", "message", "comment", "description", "summary", "title", "subject"),
    *("note", "notes", "old", "new", "patch", "diff", "thought", "head", "tail", "offset", "limit", "page", "cursor"),
}
"""Arguments that end in these words carry the work itself, or page through it, so their values do not repeat."""
_SEARCHES = {"query", "pattern", "search", "q"}
_FEW_SEARCHES = 2
_ROOM_IN_LISTS = 10


class Sample(NamedTuple):
    """One call, as one session of its lineage saw it."""

    arguments: JsonObject
    scope: Scope
    files: Files
    redacted: Sequence[str] = ()


class _Value(NamedTuple):
    value: Any
    scope: Scope
    files: Files | None
    """Set if it is a real file."""


def infer_args(tool: PinnedDefinition, samples: Sequence[Sample], with_room: bool = False) -> JsonObject:
    """A grant's `args`. It names no argument that no call had.

    Without `with_room` it allows little more than these calls. With it, it also allows other content, longer lists,
    and other files in the same folders.
    """
    names = dict.fromkeys(name for sample in samples for name in sample.arguments)
    return {
        key: found
        for name in names
        for key, found in _infer(tool, (name,), tool.shape.fields.get(name), samples, with_room)
    }


def exactly(value: Any, scope: Scope, files: Files | None) -> JsonObject:
    """A map of constraints that this one scalar meets, and no other."""
    return _listing([_Value(value, scope, files)])


def is_literal(value: Any) -> bool:
    """Whether a listed value would be read as itself. There is no escape for a placeholder's braces."""
    try:
        return not (isinstance(value, str) and Template(value).names)
    except ValueError:
        return False


def _infer(
    tool: PinnedDefinition, steps: Steps, shape: Shape | None, samples: Sequence[Sample], with_room: bool
) -> Iterator[tuple[str, Any]]:
    name = ".".join(steps)
    if tool.steps_of(name) != steps or any(name in sample.redacted for sample in samples):
        yield name, "any"
        return
    whole = [value for sample in samples for value in values_at(sample.arguments, steps)]
    found = [
        _Value(item, sample.scope, sample.files if name in sample.files.arguments else None)
        for sample in samples
        for item in elements(values_at(sample.arguments, steps))
    ]
    present, lists = [each for each in found if each.value is not None], [each for each in whole if each is not None]
    bounds: JsonObject = {}
    if lists and all(isinstance(each, list) for each in lists):
        bounds["max_items"] = max(map(len, lists)) * (_ROOM_IN_LISTS if with_room else 1)
    if objects := [each.value for each in present if isinstance(each.value, dict)]:
        inner = _nested_fields(tool, name, shape, objects) if len(objects) == len(present) else {}
        for key, below in inner.items():
            yield from _infer(tool, (*steps, key), below, samples, with_room)
        if inner and not bounds:
            return
    elif present:
        roomy = _with_room(name, present) if with_room else None
        bounds = (_scalars(name, present) if roomy is None else roomy) | bounds
    if bounds and len(present) < len(found):
        bounds["optional"] = True
    yield name, "ticket" if bounds == {"ticket": True} else bounds or "any"


def _nested_fields(
    tool: PinnedDefinition, name: str, shape: Shape | None, objects: list[JsonObject]
) -> dict[str, Shape]:
    """The fields of these objects. Empty unless the schema declares each key, and `a.b` can name it."""
    declared = shapes.fields_of(shape) if shape and "." not in tool.steps_of(name)[0] else {}
    keys = dict.fromkeys(key for each in objects for key in each)
    nameable = all(key in declared and "." not in key and f"{name}.{key}" not in tool.shape.fields for key in keys)
    return {key: declared[key] for key in keys} if nameable else {}


def _with_room(name: str, found: list[_Value]) -> JsonObject | None:
    """None for an argument that selects what a call acts on, such as a recipient, which stays as narrow as it was."""
    distinct = {ijson.dump(each.value) for each in found}
    if all(each.files for each in found):
        globs = list(map(_glob, found))
        return {"path": sorted(set(map(_with_its_folder, globs)))} if len(distinct) > 1 and all(globs) else None
    word = "".join(words_of(name)[-1:])
    return {} if word in _CONTENT or (word in _SEARCHES and len(distinct) > _FEW_SEARCHES) else None


def _with_its_folder(glob: str) -> str:
    """A file at the top of the root, or outside it, stays alone: its folder would take in too much."""
    folder = glob.rpartition("/")[0]
    return f"{folder}/**" if folder and not PureWindowsPath(glob).anchor else glob


def _scalars(name: str, found: list[_Value]) -> JsonObject:
    values = [each.value for each in found]
    if all(type(each.value) in (str, int) and str(each.value) in each.scope.tickets for each in found):
        return {"ticket": True}
    if placeholder := _placeholder(found):
        return {"equals": placeholder}
    distinct = list({ijson.dump(each.value): each for each in found}.values())
    are_few = len(distinct) <= LISTED_VALUES
    if all(type(value) in (int, float) for value in values):
        is_listed = len(distinct) == 1 or (are_few and _IDENTIFIER.search(name))
        return _listing(distinct) if is_listed else {"min": min(values), "max": max(values)}
    if all(each.files for each in found):
        return _listing(distinct, by_folder=not are_few)
    if are_few and all(len(str(value)) <= LISTED_CHARACTERS for value in values):
        return _listing(distinct)
    return {"max_length": max(map(len, values))} if all(isinstance(value, str) for value in values) else {}


def _placeholder(found: list[_Value]) -> str:
    """The placeholder that had this value in every call, if there is one."""
    if all(each.value == each.scope.principal for each in found):
        return "{principal}"
    for key in found[0].scope.context:
        signed = ((each.value, each.scope.context.get(key, ())) for each in found)
        if re.fullmatch(r"[\w.-]+", key) and all(
            "" not in values and ijson.dump(value) in map(ijson.dump, values) for value, values in signed
        ):
            return f"{{context.{key}}}"
    return ""


def _listing(found: list[_Value], by_folder: bool = False) -> JsonObject:
    """What a list or a glob would read as syntax goes into a pattern, escaped."""
    globs, listed, awkward = [], [], []
    for each in found:
        if glob := _glob(each):
            globs.append("/".join([*glob.split("/")[:-1], "*"]) if by_folder and glob != "." else glob)
        elif is_literal(each.value):
            listed.append(each.value)
        else:
            awkward.append(each.value)
    options: list[JsonObject] = []
    if globs:
        options.append({"path": sorted(set(globs))})
    if listed:
        options.append({"one_of": sorted(listed, key=ijson.dump)} if len(listed) > 1 else {"equals": listed[0]})
    if awkward:
        options.append({"pattern": "|".join(map(_escaped, sorted(awkward)))})
    return {"any_of": options} if len(options) > 1 else options[0]


def _glob(found: _Value) -> str:
    """A glob that matches this file alone, or nothing if its name cannot be written as one."""
    place: Place | None = file_place(found.value, found.files) if found.files and isinstance(found.value, str) else None
    if place is None:
        return ""
    text = found.value.replace("\\", "/") if place.relative is None else "/".join(place.relative) or "."
    try:
        return text if "*" not in text and is_literal(text) and Glob(text).matches(place, found.scope) else ""
    except ValueError:
        return ""


def _escaped(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
