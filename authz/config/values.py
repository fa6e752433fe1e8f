"""Looking into JSON or YAML that has not been validated, where any value may be of the wrong type."""

from typing import Any

from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import Location


def value_at(data: Any, location: Location) -> Any:
    """None if the keys and indexes lead nowhere."""
    for step in location:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        else:
            data = data.get(step) if isinstance(data, dict) else None
    return data


def object_at(data: Any, *keys: str) -> JsonObject:
    """An empty object if the keys lead to anything else."""
    return value if isinstance(value := value_at(data, keys), dict) else {}


def objects_at(data: Any, *keys: str) -> list[JsonObject]:
    """The objects in the list that the keys lead to."""
    value = value_at(data, keys)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
