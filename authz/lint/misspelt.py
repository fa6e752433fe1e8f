"""Names of attributes and context keys that are sound, but probably misspelt."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from authz.formats.text import quoted
from authz.lint.findings import Finding, warning
from authz.lint.placeholders import texts_in
from authz.vocabulary.errors import did_you_mean

_ATTRIBUTE = re.compile(r"\{principal\.([\w.-]+)\}")
_CONTEXT_KEY = re.compile(r"\bcontext\.(\w[\w-]*)")
_WITHOUT_BRACES = re.compile(r"(group:)?\$?(principal|(principal|context)\.[\w.-]+)")


def doubtful_placeholders(sections: Any, attributes: Collection[str] | None) -> Iterator[Finding]:
    """`attributes` are those that a principal may have, or None if the config cannot tell."""
    texts = [(at, text) for at, text, is_key in texts_in(sections, ()) if not is_key and at[:1] != ("principals",)]
    keys = Counter(key for _, text in texts for key in _CONTEXT_KEY.findall(text))
    for at, text in texts:
        if "approvers" in at[-2:] and _WITHOUT_BRACES.fullmatch(text):
            yield warning(
                at, f"{quoted(text)} is taken as a name. A placeholder is written as in {{principal.manager}}."
            )
        for name in _ATTRIBUTE.findall(text):
            if attributes is not None and name not in attributes:
                advice = did_you_mean(name, attributes) or " Add it to `identity.attributes`, or under `principals`."
                yield warning(at, f"No principal has an attribute {quoted(name)}, so this denies.{advice}")
        # Nothing declares the keys of a context, so a slip shows only beside the key that was meant.
        for key in _CONTEXT_KEY.findall(text):
            if keys[key] == 1 and (close := get_close_matches(key, keys.keys() - {key}, n=1, cutoff=0.9)):
                yield warning(at, f"The context key {quoted(key)} is used only here. Is it {quoted(close[0])}?")
