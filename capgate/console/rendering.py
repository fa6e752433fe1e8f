"""Turning a template into a page."""

import time
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from authz.formats.text import visible
from authz.formats.times import format_time
from authz.vocabulary import limits
from capgate.console import markup
from capgate.operator import approval_text, records

_UNITS = ((limits.DAY, "d"), (limits.HOUR, "h"), (limits.MINUTE, "min"))


class PageLink(NamedTuple):
    text: str
    url: str


class Renderer:
    def __init__(self, prefix: str, can_sign_out: bool = False, remembers_home: bool = False) -> None:
        self._prefix = prefix
        self._templates = Environment(
            loader=PackageLoader("capgate.console"),
            autoescape=True,
            finalize=_spelt_out,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(url=self.url, can_sign_out=can_sign_out, remembers_home=remembers_home)
        self._templates.filters |= {
            "exact": markup.exact,
            "inline": markup.inline,
            "typed": markup.typed,
            "clock": clock,
            "relative": relative,
            "excerpt": markup.one_line,
            "brief": markup.brief,
            "number": "{:,}".format,
            "for_session_means": approval_text.for_session_means,
            "standing": approval_text.standing,
            "progress": approval_text.progress,
            "who_must_approve": approval_text.who_must_approve,
            "new_in_preview": approval_text.new_in_preview,
            "ending": records.ending,
            "verdict": records.verdict,
            "particulars": records.particulars,
            "logged_arguments": records.logged_arguments,
        }
        self._templates.tests["digest"] = records.is_digest

    def url(self, *segments: str, **query: Any) -> str:
        path = "/".join([self._prefix, *(quote(segment, safe="") for segment in segments or ("",))])
        query = {name: value for name, value in query.items() if value != ""}
        return f"{path}?{urlencode(query)}" if query else path

    def page(self, request: Request, name: str, status: int = 200, **values: Any) -> Response:
        me = getattr(request.state, "visitor", None)
        return HTMLResponse(self._templates.get_template(f"{name}.html").render(values, me=me), status)

    def problem(
        self, request: Request, status: int, heading: str, message: str, link: PageLink | None, **behaviour: bool
    ) -> Response:
        """The page repeats any reason that the person typed, so that it is not lost in a browser with no script."""
        typed = getattr(request.state, "form", {}).get("reason", "")
        return self.page(
            request, "problem", status, heading=heading, message=message, link=link, typed=typed, **behaviour
        )

    def redirect(self, *segments: str, **query: Any) -> Response:
        return RedirectResponse(self.url(*segments, **query), 303)


def static_files() -> StaticFiles:
    return StaticFiles(packages=[("capgate.console", "static")])


def path_and_query(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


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


def _spelt_out(value: Any) -> Any:
    """Every value in every template passes here, so none can hide or reorder text."""
    return value if isinstance(value, Markup) else visible("" if value is None else str(value))
