"""Reading, changing and comparing the policy's sections, as they are written."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from authz.formats import ijson
from authz.formats.ijson import MAX_INTEGER, JsonObject
from authz.formats.values import value_at
from authz.vocabulary.errors import Location


class Edit(NamedTuple):
    """None stands for a key that is absent: no key of a policy may be null."""

    location: Location
    before: Any
    after: Any


def grouped(condition: str) -> str:
    """In brackets, which a comment at its end does not swallow."""
    return f"({condition}\n)" if "//" in condition else f"({condition})"


def edited(sections: JsonObject, changes: Iterable[tuple[Location, Any]]) -> JsonObject:
    """A copy with each value put in its place. None removes a key."""
    # Not deepcopy, which would keep the parts that YAML aliases share as one.
    copy: JsonObject = json.loads(json.dumps(sections))
    for location, value in changes:
        parent = value_at(copy, location[:-1])
        if isinstance(parent, dict) and value is None:
            parent.pop(location[-1], None)
        elif isinstance(parent, dict) or (isinstance(parent, list) and isinstance(location[-1], int)):
            parent[location[-1]] = value  # type: ignore[index]
    return copy


def without_rules(sections: JsonObject, locations: Iterable[Location]) -> JsonObject:
    """A copy in which the rule at each location says nothing. Every other rule keeps its location."""
    return edited(sections, map(_silence, locations))


def _silence(location: Location) -> tuple[Location, Any]:
    match location:
        case ("profiles", _, "tools", _, "args", _, *_):
            return location[:6], "any"
        case ("profiles", _, "tools", _, "marks", int(), *_):
            return location[:6], {"label": "-", "when": "false"}
        case ("profiles", _, "tools", _, "limits", int(), *_):
            return location[:6], {"max": MAX_INTEGER}
        case ("profiles", _, "limits", int(), *_):
            return location[:4], {"max": MAX_INTEGER}
        case ("profiles", _, "tools", _, "[key]"):
            return location[:4], None
        case ("profiles", _, "tools", _) | ("profiles", _, "tools"):
            return location, {}
        case ("profiles", _, "tools", *_):
            return location[:5], None
        case ("profiles", _):
            return location, {"tools": {}}
        case ("profiles", *_):
            return location[:3], None
        case ("forbid", _, *_):
            return location[:2], {"name": "-", "tools": []}
    return location[:2], None


def differences(before: Any, after: Any, at: Location = ()) -> Iterator[Edit]:
    """Maps are compared key by key, and so are two lists of as many maps. Anything else differs as a whole."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key), after.get(key), (*at, key))
    elif _are_maps(before) and _are_maps(after) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, at=(*at, index))
    elif ijson.dump(before) != ijson.dump(after):  # In Python, 1 == True.
        yield Edit(at, before, after)


def _are_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
