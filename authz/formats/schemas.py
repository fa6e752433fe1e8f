"""How a tool's schema is compiled. `pin`, the tool server and authz must agree on it."""

from typing import Any

import jsonschema_rs

from authz.formats.text import visible


def validator_of(schema: Any, mask: str | None = None) -> Any:
    """Raises ValueError for a schema that cannot be enforced offline and in linear time.

    In its messages, `mask` stands in place of any value.
    """
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions(), mask=mask)


def schema_fault(schema: Any) -> str | None:
    """Why authz cannot check arguments against this schema, such as a pattern that needs backtracking."""
    try:
        validator_of(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return visible(str(getattr(error, "message", error)).splitlines()[0])
    return None
