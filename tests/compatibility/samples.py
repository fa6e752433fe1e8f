"""Arguments that fit a tool's schema."""

_FORMATS = {
    "uuid": "3f2b8c1e-7d4a-4e9b-a1c6-5b0d9e8f7a21",
    "date": "2024-02-29",
    "date-time": "2024-02-29T12:00:00Z",
    "email": "ann@example.test",
    "json": "{}",
}
_DEEPEST = 6


def samples(schema, known):
    """The fewest arguments and, if that is more, all of them. `known` has the values that a schema cannot tell."""
    fewest, every = (_Sampler(schema, known, with_optional).value(schema) for with_optional in (False, True))
    return [fewest] if fewest == every else [fewest, every]


class _Sampler:
    def __init__(self, root, known, with_optional):
        self._root = root
        self._known = known
        self._with_optional = with_optional

    def value(self, schema, depth=0):
        if not isinstance(schema, dict):
            return "sample"
        if "$ref" in schema:
            target = self._root
            for key in schema["$ref"].split("/")[1:]:
                target = target[key]
            return self.value(target, depth)
        if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
            return choices[0]
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return self.value(branches[0], depth)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                return self._object(schema, depth)
            case "array":
                return [self.value(schema.get("items"), depth + 1)] * max(schema.get("minItems", 1), 1)
            case "integer" | "number":
                return max(schema.get("minimum", 1), 1)
            case "boolean":
                return False
            case "null":
                return None
        return self._known["url"] if schema.get("format") == "uri" else _FORMATS.get(schema.get("format"), "sample")

    def _object(self, schema, depth):
        def is_given(name, field):
            # A URL is always given, since its default would lead away from the mock.
            is_url = name == "url" or field.get("format") == "uri"
            return is_url or name in schema.get("required", ()) or (self._with_optional and depth < _DEEPEST)

        return {
            name: self._known[name] if name in self._known else self.value(field, depth + 1)
            for name, field in schema.get("properties", {}).items()
            if is_given(name, field)
        }
