"""Looking into JSON or YAML that has not been validated, where any value may be of the wrong type."""

from collections.abc import Callable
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


def list_at(data: Any, *keys: str) -> list[Any]:
    """An empty list if the keys lead to anything else."""
    return value if isinstance(value := value_at(data, keys), list) else []


def objects_at(data: Any, *keys: str) -> list[JsonObject]:
    return [each for each in list_at(data, *keys) if isinstance(each, dict)]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def map_scalars(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy with `change` applied to all that is neither a list nor an object. Keys stay as they are."""
    if isinstance(value, dict):
        return {key: map_scalars(change, item) for key, item in value.items()}
    return [map_scalars(change, item) for item in value] if isinstance(value, list) else change(value)
