"""The console's routes, which are the same behind either gate."""

from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from authz.vocabulary.errors import CapgateError, ConfigError, NotFound, NotPermitted, Refused
from capgate.console.access import Gate, Page, for_visitors, protected
from capgate.console.approval_pages import ApprovalPages, RunCall
from capgate.console.oversight_pages import OversightPages
from capgate.console.rendering import PageLink, Renderer, path_and_query, static_files

_STATUSES = {NotFound: 404, NotPermitted: 403, Refused: 409, ConfigError: 400}


def console_app(
    gate: Gate, renderer: Renderer, open_routes: Sequence[Route] = (), run_call: RunCall | None = None
) -> ASGIApp:
    """With `run_call`, approving a deferred call also runs it. That is for `capgate console`, when embedded."""
    approvals, oversight = ApprovalPages(renderer, run_call), OversightPages(renderer)

    def route(path: str, page: Page, method: str = "GET") -> Route:
        return Route(gate.prefix + path, for_visitors(gate, page), methods=[method], name=page.__name__)

    routes = [
        *open_routes,
        Mount(f"{gate.prefix}/static", static_files(), name="static"),
        route("/", approvals.inbox),
        route("/approvals/{id}", approvals.approval),
        route("/approvals/{id}", approvals.decide, "POST"),
        route("/sessions", oversight.sessions),
        # A session's id is its launcher's choice, and may hold a slash.
        route("/sessions/{id:path}", oversight.session),
        route("/sessions/{id:path}", oversight.revoke, "POST"),
        route("/activity", oversight.activity),
        route("/audit", oversight.audit),
        route("/keys", oversight.keys),
    ]
    handlers = dict.fromkeys((CapgateError, HTTPException), partial(_problem, renderer))
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False  # It would build a URL from the Host header.
    return protected(app, gate)


async def _problem(renderer: Renderer, request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, is_explained = error.status_code, error.detail != HTTPStatus(error.status_code).phrase
        message = error.detail if is_explained else "The console has no such page or action."
    else:
        status, message = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503), str(error)
    is_post = request.method == "POST"
    if is_post and "id" in request.path_params:
        link = PageLink("See how it stands", path_and_query(request))
    else:
        link = PageLink("Go to the inbox", renderer.url())
    heading = HTTPStatus(status).phrase.capitalize()
    return renderer.problem(request, status, heading, message, link, retries=status == 503 and not is_post)
