"""How a tool's schema is compiled. `pin`, the tool server and authz must agree on it."""

from typing import Any

import jsonschema_rs


def validator_of(schema: Any, mask: str | None = None) -> Any:
    """Raises ValueError for a schema that cannot be enforced offline and in linear time.

    In its messages, `mask` stands in place of any value.
    """
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions(), mask=mask)
