"""What a session keeps of a tool's result and of the user's prompts: digests, and never the values."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from authz.formats.fields import elements, fingerprint, values_at
from authz.policy import words
from authz.policy.constraints import field_watched
from authz.vocabulary import limits


def typed_values(prompt: str) -> list[str]:
    return words.digests_in([prompt]) if prompt else []


def seen_values(result_json: bytes, watches: Iterable[str]) -> dict[str, list[str]]:
    """For each watch, the digests of what the result held. A result that is not JSON held nothing."""
    try:
        result = json.loads(result_json)
        return {watch: _digests(result, field_watched(watch)) for watch in watches}
    except (ValueError, RecursionError):
        return {watch: [] for watch in watches}


def _digests(result: Any, field: str) -> list[str]:
    if not field:
        return words.digests_in(islice(_keys_and_scalars(result), limits.ARGUMENT_VALUES))
    found: dict[str, None] = {}
    for value in islice(elements(values_at(result, tuple(field.split(".")))), limits.ARGUMENT_VALUES):
        try:
            if type(value) in (str, int, float, bool):
                found[fingerprint(value)] = None
        except ValueError:
            continue  # Not I-JSON, so no argument could equal it.
        if len(found) == limits.SEEN_VALUES_PER_FIELD:
            break
    return list(found)


def _keys_and_scalars(value: Any) -> Iterator[Any]:
    for item in elements(value):
        if isinstance(item, dict):
            for key, child in item.items():
                yield key
                yield from _keys_and_scalars(child)
        else:
            yield item
