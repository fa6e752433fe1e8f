"""The templates, and how they keep an agent's words as text."""

import json
import time
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from authz.formats.text import quoted, visible
from authz.formats.times import format_time
from authz.vocabulary import limits
from capgate.operator import approval_text, records

_UNITS = ((limits.DAY, "d"), (limits.HOUR, "h"), (limits.MINUTE, "min"))


def url_under(prefix: str, *segments: str, **query: Any) -> str:
    path = "/".join([prefix, *(quote(segment, safe="") for segment in segments or ("",))])
    return f"{path}?{urlencode(query)}" if query else path


def environment(prefix: str) -> Environment:
    templates = Environment(
        loader=PackageLoader("capgate.console"),
        autoescape=True,
        finalize=_spelt_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["url"] = partial(url_under, prefix)
    templates.filters |= {
        "exact": exact,
        "clock": clock,
        "relative": relative,
        "quoted": quoted,
        "number": "{:,}".format,
        "standing": approval_text.standing,
        "who_must_approve": approval_text.who_must_approve,
        "new_in_preview": approval_text.new_in_preview,
        "ending": records.ending,
        "verdict": records.verdict,
        "particulars": records.particulars,
    }
    return templates


def exact(value: Any) -> Markup:
    """A whole value for a <pre>. Each escape is marked, so that a real line break differs from a typed `\\n`."""
    if isinstance(value, str):
        return Markup('<mark class="break">\\n</mark>\n').join(map(_marked, value.split("\n")))
    return Markup("\n").join(map(_marked, json.dumps(value, indent=2, ensure_ascii=False).split("\n")))


def clock(moment: str) -> str:
    """To the second, with the date unless that is today's."""
    return moment[:19].replace("T", " ").removeprefix(format_time(time.time())[:10]).strip()


def relative(moment: str) -> str:
    """`5 min ago` or `in 23 h`, from RFC 3339."""
    ahead = datetime.fromisoformat(moment).timestamp() - time.time()
    for seconds, unit in _UNITS:
        if abs(ahead) >= seconds:
            amount = f"{int(abs(ahead) // seconds)} {unit}"
            return f"in {amount}" if ahead > 0 else f"{amount} ago"
    return "in under a minute" if ahead > limits.CLOCK_LEEWAY_SECONDS else "just now"


def _marked(line: str) -> Markup:
    if visible(line) == line:
        return escape(line)
    marks = {ord(c): f"<mark>{visible(c)}</mark>" for c in set(line) if visible(c) != c}
    return Markup(str(escape(line)).translate(marks))


def _spelt_out(value: Any) -> Any:
    """Every value in every template passes here, so none can hide or reorder text."""
    return value if isinstance(value, Markup) else visible("" if value is None else str(value))
