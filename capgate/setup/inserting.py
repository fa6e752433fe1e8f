"""Adding keys to a YAML file that a person has edited. Text is only ever inserted, so all else stays byte for byte."""

import codecs
import re
from copy import deepcopy
from typing import Any

import yaml

from authz.config.yamlparse import parse_yaml
from authz.system.textfile import decode_text
from authz.vocabulary.errors import ConfigError
from capgate.yamltext import indented, inline

_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def with_lines(data: bytes, name: str, keys: tuple[str, ...], lines: list[str]) -> bytes:
    """The file with `lines`, the text of a map, added to the map that `keys` lead to."""
    added, _ = parse_yaml("\n".join(lines), name)
    expected = deepcopy(_value_of(data, name))
    try:
        expected = _with_value(expected, keys, added or {})
        mark = next((mark for mark in _ENCODINGS if data.startswith(mark)), b"")
        encoding = _ENCODINGS.get(mark, "utf-8")
        result = mark + _inserted(data[len(mark) :].decode(encoding), keys, lines, added or {}).encode(encoding)
        # The result is read back, because an anchor could carry the addition to other places.
        if _value_of(result, name) == expected:
            return result
    except (ConfigError, UnicodeError, yaml.YAMLError):
        pass
    raise ConfigError(
        f"{name}: adding to `{'.'.join(keys)}` would change more than that, so nothing was added. "
        "Write it as a plain map, without anchors or aliases, in a UTF-8 file."
    )


def _value_of(data: bytes, name: str) -> Any:
    return parse_yaml(decode_text(data, name), name)[0]


def _with_value(value: Any, keys: tuple[str, ...], added: dict[str, Any]) -> Any:
    if not isinstance(value, dict | None):
        raise ConfigError("Not a map.")
    if keys:
        added = {keys[0]: _with_value((value or {}).get(keys[0]), keys[1:], added)}
    return (value or {}) | added if added else value


def _inserted(text: str, keys: tuple[str, ...], lines: list[str], added: dict[str, Any]) -> str:
    node: Any = yaml.compose(text, yaml.SafeLoader)
    indent = 0
    while keys and isinstance(node, yaml.MappingNode):
        key, inner = next(((key, inner) for key, inner in node.value if key.value == keys[0]), (None, None))
        if key is None:
            break
        node, keys, indent = inner, keys[1:], key.start_mark.column + 2
    for missing in reversed(keys):
        lines, added = [f"{inline(missing)}:", *indented(lines, 2)], {missing: added}

    newline = found[0] if (found := re.search("\r\n|\n|\r", text)) else "\n"
    if isinstance(node, yaml.MappingNode) and node.flow_style:
        # Braces hold no block, so here each key takes one line and its comments are left out.
        place = text.index("{", node.start_mark.index) + 1
        pairs = [f"{inline(key)}: {inline(value)}," for key, value in added.items()]
        return text[:place] + newline.join(["", *indented(pairs, indent), " " * indent]) + text[place:]
    if isinstance(node, yaml.MappingNode):
        indent = node.value[0][0].start_mark.column
        place = _end_of_block(text, node.end_mark.index, indent)
    else:  # The key has no value yet.
        place = node.end_mark.index + len("".join(text[node.end_mark.index :].splitlines(keepends=True)[:1]))
    start = "" if text[:place].endswith(("\n", "\r")) else newline
    return text[:place] + start + "".join(line + newline for line in indented(lines, indent)) + text[place:]


def _end_of_block(text: str, next_token: int, indent: int) -> int:
    """Where the block ends, leaving out the blank lines and comments that belong to what follows."""
    lines = text[:next_token].splitlines(keepends=True)
    while not lines[-1].strip() or (lines[-1].lstrip().startswith("#") and lines[-1].index("#") < indent):
        lines.pop()
    return sum(map(len, lines))
