"""Points at which a process kills itself, once a test has armed them. They are planted from outside."""

import functools
import inspect
import os
import signal
import ssl
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from starlette.responses import Response

from authz.client import DecisionClient
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.server.webhook import Webhook
from authz.store import announcements
from authz.vocabulary import limits
from capgate.console.code_flow import CodeFlow
from capgate.operator import approving
from launcher.service import sessions
from launcher.service.grants import Grants
from tool_server import outcomes
from tool_server.desk.source import Desk
from tool_server.desk.tools import TOOLS


def _commits(*names):
    return {f"{name}, {moment}": "authz" for name in names for moment in ("uncommitted", "unanswered")}


def _steps(service, subject, *steps):
    return {f"{subject} {step}": service for step in steps}


STAGES = {
    "start": _commits("session started")
    | _steps("launcher", "exchange", "signed", "done", "answered")
    | _steps("launcher", "refresh", "signed", "done", "answered"),
    "note": _commits("note decided", "note reported")
    | _steps("tools", "note", "prepared", "allowed", "written", "committed")
    | _steps("tools", "outcome", "recorded"),
    "ask": _commits("export asked") | _steps("tools", "export", "prepared", "pending"),
    "approve": _steps("console", "sign-in", "received", "done", "answered")
    | _steps("console", "approval", "received", "done", "answered"),
    "export": _commits("export approved", "export claimed", "export reported")
    | _steps("tools", "export", "allowed", "written", "committed")
    | _steps("authz", "settlement", "claimed", "sent"),
    "end": _commits("session ended")
    | _steps("launcher", "lookup", "done")
    | _steps("launcher", "revoke", "received", "done", "answered"),
}
"""For each stage of a round, its points and the service that dies at each.

A request is `done` when its work is over, and `answered` when the response has been sent.
"""
VICTIMS = {point: service for points in STAGES.values() for point, service in points.items()}

_SHORT_SECONDS = 0.05
"""It replaces the timers that a round would wait for. They decide when a step happens, and not what it does."""
_request = ContextVar("request", default="")


def trigger(folder, point):
    """The point is armed while this file exists."""
    return folder / f"kill at {point}"


def reach(point):
    with suppress(FileNotFoundError):
        trigger(Path(), point).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def plant_in_authz():
    def commit_reached(work, moment):
        steps = {"allowed": "decided", "approval_required": "asked", "approved": "claimed"}
        for record in work.records:
            step = "reported" if hasattr(record, "outcome") else getattr(record, "action", steps.get(_reason(record)))
            reach(f"{_short(getattr(record, 'tool', 'session'))} {step}, {moment}")

    def sending(step, event):
        # The event of a lost export comes many rounds later, and is no step of the round that is being played.
        if isinstance(event, dict) and event.get("approval", {}).get("outcome") == "done":
            reach(f"settlement {step}")

    _load_no_certificates()
    claim = announcements.claim
    announcements.claim = lambda tx, found, _: claim(tx, found, time.time() + _SHORT_SECONDS)
    _after(Engine, "write", lambda result, *_: sending("claimed", result))  # A committed claim gives the event.
    _after(Webhook, "send", lambda _, __, event, ___: sending("sent", event))
    _after(UnitOfWork, "flush", lambda _, work: commit_reached(work, "uncommitted"))
    unanswered = functools.partial(commit_reached, moment="unanswered")
    _after(Engine, "__init__", lambda _, engine, *__: engine.listeners.append(unanswered))


def plant_in_tool_server():
    def checked(decision, _, request):
        reach(f"{_short(request.tool)} {'allowed' if decision.effect == 'allow' else decision.effect}")

    limits.DEFERRED_POLL_SECONDS = limits.DEFERRED_RETRY_SECONDS = 0.2  # Faster polling would starve a busy machine.
    outcomes._LATEST_SECONDS = outcomes._RETRY_SECONDS = _SHORT_SECONDS
    _after(Desk, "prepare", lambda _, __, definition, ___: reach(f"{_short(definition.tool['name'])} prepared"))
    _after(DecisionClient, "check", checked)
    _after(Desk, "_write", lambda _, __, ___, tool, *____: reach(f"{names[tool]} committed"))
    _after(DecisionClient, "report", lambda *_: reach("outcome recorded"))
    for name in ("add_ticket_note", "request_export"):
        written = _then(TOOLS[name].write, lambda *_, name=name: reach(f"{_short(name)} written"))
        TOOLS[name] = TOOLS[name]._replace(write=written)
    names = {tool: _short(name) for name, tool in TOOLS.items()}


def plant_in_launcher():
    def grant(_, __, form):
        return "refresh" if form.required("grant_type") == "refresh_token" else "exchange"

    _load_no_certificates()
    _plant_in_request(Grants, "answer", grant)
    _plant_in_request(sessions.ClientSessions, "end", lambda *_: "revoke")
    _plant_in_request(sessions.ClientSessions, "approval", lambda *_: "lookup")
    _after(sessions, "mint_token", _request_reaches("signed"))
    _after(Response, "__call__", _request_reaches("answered"))


def plant_in_console():
    _load_no_certificates()
    _plant_in_request(CodeFlow, "finish", lambda *_: "sign-in")
    _plant_in_request(approving, "approve", lambda *_: "approval")
    _after(Response, "__call__", _request_reaches("answered"))


def _load_no_certificates():
    """Reading the system's CAs is much of the cost of a start, and nothing here speaks TLS."""
    ssl.create_default_context = lambda *_, **__: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _plant_in_request(owner, name, request_of):
    """The coroutine function does the work of an HTTP request, which `request_of` names from its arguments."""
    function = getattr(owner, name)

    async def planted(*arguments):
        _request.set(request := request_of(*arguments))
        reach(f"{request} received")
        try:
            return await function(*arguments)
        finally:
            reach(f"{request} done")

    setattr(owner, name, planted)


def _request_reaches(step):
    return lambda *_: reach(f"{_request.get()} {step}")


def _reason(record):
    return getattr(record, "reason", "")


def _short(tool):
    return tool.rpartition("_")[2]


def _after(owner, name, hook):
    setattr(owner, name, _then(getattr(owner, name), hook))


def _then(function, hook):
    """`hook` takes the function's result, and then its arguments."""

    def plain(*arguments, **options):
        hook(result := function(*arguments, **options), *arguments)
        return result

    async def awaited(*arguments, **options):
        hook(result := await function(*arguments, **options), *arguments)
        return result

    return awaited if inspect.iscoroutinefunction(function) else plain
