"""Points at which a process kills itself, once a test has named one in the file `armed`. Planted from outside."""

import functools
import inspect
import os
import signal
from pathlib import Path

from authz.client import DecisionClient
from authz.decision.engine import Engine
from authz.decision.unit_of_work import UnitOfWork
from authz.vocabulary import limits
from tool_server.desk.source import Desk
from tool_server.desk.tools import TOOLS

ARMED = "armed"
COMMITS = ("note decided", "note reported", "export asked", "export approved", "export claimed", "export reported")
AUTHZ_POINTS = [f"{commit}, {moment}" for commit in COMMITS for moment in ("uncommitted", "unanswered")]
TOOL_SERVER_POINTS = [
    *(f"{tool} {step}" for tool in ("note", "export") for step in ("prepared", "allowed", "written", "committed")),
    *("export pending", "outcome recorded"),
]


def reach(point):
    armed = Path(ARMED)
    if armed.exists() and armed.read_text() == point:
        armed.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def plant_in_authz():
    def commit_reached(work, moment):
        steps = {"allowed": "decided", "approval_required": "asked", "approved": "claimed"}
        for record in (each for each in work.records if hasattr(each, "tool")):
            step = "reported" if hasattr(record, "outcome") else getattr(record, "action", steps.get(_reason(record)))
            reach(f"{_short(record.tool)} {step}, {moment}")

    _after(UnitOfWork, "flush", lambda _, work: commit_reached(work, "uncommitted"))
    unanswered = functools.partial(commit_reached, moment="unanswered")
    _after(Engine, "__init__", lambda _, engine, *__: engine.listeners.append(unanswered))


def plant_in_tool_server():
    def checked(decision, _, request):
        reach(f"{_short(request.tool)} {'allowed' if decision.effect == 'allow' else decision.effect}")

    limits.DEFERRED_POLL_SECONDS = limits.DEFERRED_RETRY_SECONDS = 0.05  # Only so that a round is quick.
    _after(Desk, "prepare", lambda _, __, definition, ___: reach(f"{_short(definition.tool['name'])} prepared"))
    _after(DecisionClient, "check", checked)
    _after(Desk, "_write", lambda _, __, ___, tool, *____: reach(f"{names[tool]} committed"))
    _after(DecisionClient, "report", lambda *_: reach("outcome recorded"))
    for name in ("add_ticket_note", "request_export"):
        written = _then(TOOLS[name].write, lambda *_, name=name: reach(f"{_short(name)} written"))
        TOOLS[name] = TOOLS[name]._replace(write=written)
    names = {tool: _short(name) for name, tool in TOOLS.items()}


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
