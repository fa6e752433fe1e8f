"""How a tool's schema is compiled. `pin`, the tool server and authz must agree on it."""

from typing import Any

import jsonschema_rs


def validator_of(schema: Any) -> Any:
    """Raises ValueError for a schema that cannot be enforced offline and in linear time."""
    # The mask keeps values, which may be redacted or huge, out of the messages.
    options = jsonschema_rs.RegexOptions()
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=options, mask="the value")
