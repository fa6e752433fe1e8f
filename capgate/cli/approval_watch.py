"""`capgate approvals watch`: a prompt for each request as it comes."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

import click

from authz.client import embedded
from authz.client.connection import Connection
from authz.client.settings import configured_endpoint
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.server.notifier import Notifier
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused, Unavailable
from capgate.cli.approval_view import layout, report, standing_with_reason
from capgate.operator import approving
from capgate.operator.approval_text import for_session_means
from capgate.operator.approving import PENDING_REQUESTS

_POLL_SECONDS = 0.5
_PAUSE_SECONDS = 2
"""After a prompt is withdrawn, an answer that was meant for it must not decide the next request."""


class _Keyboard:
    """Reads lines in a thread, so that the wait for one can be given up."""

    def __init__(self) -> None:
        self._line: Future[bytes] | None = None

    async def line(self, seconds: float) -> str | None:
        """None if no line comes in that time."""
        if self._line is None:
            self._line = line = Future[bytes]()
            # A thread that waits on the buffered stream holds its lock, and Python could then not exit.
            read = sys.stdin.buffer.raw.readline  # type: ignore[union-attr]
            threading.Thread(target=lambda: line.set_result(read()), daemon=True).start()
        await asyncio.wait([asyncio.wrap_future(self._line)], timeout=seconds)
        if not self._line.done():
            return None
        typed, self._line = self._line.result(), None
        if not typed:
            raise click.Abort
        return typed.decode(sys.stdin.encoding, errors="replace").strip()

    def discard(self) -> None:
        """Drops what was typed before a request was shown."""
        platform.discard_typed_input()
        if self._line and self._line.done():
            self._line = None


async def watch_requests(config: Config) -> None:
    async with embedded.connect(config) as connection, _notifying(config, connection):
        me = (await connection.operator.GetCaller(pb.GetCallerRequest())).name
        click.echo(f"Waiting for requests, as {visible(me)}. Ctrl-C ends this.", err=True)
        keyboard, reachable = _Keyboard(), True
        seen: set[str] = set()
        while True:
            try:
                waiting = plain(await connection.operator.ListApprovals(PENDING_REQUESTS))["approvals"]
                seen &= {each["id"] for each in waiting}
                for id in [each["id"] for each in waiting if each["id"] not in seen and not _why_passed_over(each)]:
                    if not await _prompt_for(config, connection, keyboard, id):
                        return
                    seen.add(id)
                reachable = True
            except Unavailable as error:
                if reachable:
                    click.echo(f"{error} Still trying.", err=True)
                reachable = False
            await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def _notifying(config: Config, connection: Connection) -> AsyncIterator[None]:
    """An embedded authz notifies by itself. A shared one is on another machine, so here `watch` does it."""
    if config.data.get("notify") is None or configured_endpoint(config) is None:
        yield
        return
    notifier = Notifier(config)
    task = asyncio.create_task(_notify_of_new_requests(notifier, connection))
    try:
        yield
    finally:
        task.cancel()
        await notifier.close()


async def _notify_of_new_requests(notifier: Notifier, connection: Connection) -> None:
    """It polls apart from the prompts, since a prompt may wait for a long time."""
    notified: set[str] = set()
    while True:
        with suppress(Unavailable):
            waiting = (await connection.operator.ListApprovals(PENDING_REQUESTS)).approvals
            for each in waiting:
                if each.id not in notified and not _why_passed_over(plain(each)):
                    notifier.notify(each)
            notified = {each.id for each in waiting}
        await asyncio.sleep(_POLL_SECONDS)


async def _prompt_for(config: Config, connection: Connection, keyboard: _Keyboard, id: str) -> bool:
    """False if the person has quit."""
    shown = await approving.get_approval(connection.operator, id)
    if _why_passed_over(shown.approval):
        return True
    click.echo(f"\a\n{layout(shown)}")
    choices = {"a": "[a]pprove", "f": "approve [f]or the session", "r": "[r]eject", "s": "[s]kip"}
    if shown.approval["may_approve_for_session"]:
        click.echo(f"If approved for the session, {visible(for_session_means(shown.approval))}")
    else:
        del choices["f"]
    keyboard.discard()
    answer: str | None = ""
    while answer not in (*choices, "q", None):
        answer = await _ask(f"{', '.join(choices.values())} or [q]uit", connection, keyboard, id)
        answer = answer and answer.lower()
    try:
        if answer in ("a", "f"):
            digest = shown.approval["digest"]
            click.echo(report(await approving.approve_and_run(config, connection, id, digest, answer == "f")))
        elif answer == "r" and (reason := await _ask("Reason, for the agent", connection, keyboard, id)) is not None:
            click.echo(standing_with_reason(await approving.reject(connection.operator, id, reason)))
    except Refused as error:
        click.echo(str(error), err=True)
    return answer != "q"


async def _ask(question: str, connection: Connection, keyboard: _Keyboard, id: str) -> str | None:
    """None if the request stops waiting before the person answers."""
    click.echo(f"{question}: ", nl=False, err=True)
    while (answer := await keyboard.line(_POLL_SECONDS)) is None:
        with suppress(Unavailable):
            if why := _why_passed_over((await approving.get_approval(connection.operator, id)).approval):
                click.echo(f"\nRequest {visible(id)} no longer waits for you. {why}")
                await asyncio.sleep(_PAUSE_SECONDS)
                return None
    return answer


def _why_passed_over(approval: JsonObject) -> str:
    """Why this person is not asked about the request. Empty if their approval could still let the call run."""
    if approval["state"] != ApprovalState.PENDING:
        return standing_with_reason(approval)
    if not approval["deferred"] and approval["session_state"] not in ("open", None):
        return "Its session has ended."
    return visible(approval["why_not"])
