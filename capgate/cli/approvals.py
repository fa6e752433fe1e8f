"""`capgate approvals`: the calls that wait for a person."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click

from authz.client import embedded
from authz.client.connection import Connection
from authz.client.settings import configured_endpoint
from authz.client.wire import APPROVAL_STATES, plain
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused, Unavailable
from capgate.cli.approval_view import layout
from capgate.cli.options import config_option, coroutine, json_option
from capgate.cli.output import print_json, print_table
from capgate.operator import approving
from capgate.operator.approval_text import standing
from capgate.operator.approving import ApprovalResult, get_approval, waits_to_run

_WATCH_SECONDS = 0.5


@click.group()
def approvals() -> None:
    """Approve or reject the calls that wait."""


@approvals.command("list")
@click.option("--state", "states", multiple=True, type=click.Choice([state.value for state in ApprovalState]))
@click.option("--session", default="", metavar="ID")
@click.option(
    "--last", type=click.IntRange(1, limits.LISTED_ITEMS), default=limits.LISTED_ITEMS, help="Only the newest so many."
)
@json_option
@config_option
@coroutine
async def list_approvals(config: Config, states: tuple[str, ...], session: str, last: int, as_json: bool) -> None:
    """List requests, the oldest first. With no --state: all of them."""
    wanted = [APPROVAL_STATES.to_wire[ApprovalState(state)] for state in states]
    async with embedded.connect(config) as connection:
        request = pb.ListApprovalsRequest(states=wanted, session=session, limit=last)
        listed = [plain(each) for each in (await connection.operator.ListApprovals(request)).approvals]
        for each in listed:
            del each["preview"]
            if as_json and each["arguments"] is None:
                each["arguments"] = (await get_approval(connection, each["id"]))[0]["arguments"]
    if as_json:
        print_json(listed)
        return
    columns = ("id", "state", "created", "principal", "tickets", "tool")
    rows = (
        [*(each[name] for name in columns), "(large)" if each["arguments"] is None else quoted(each["arguments"])]
        for each in listed
    )
    print_table((*columns, "arguments"), rows, "No requests.")
    if len(listed) == limits.LISTED_ITEMS:
        click.echo(f"These are the newest {limits.LISTED_ITEMS:,}. See --state and --session.", err=True)
    if configured_endpoint(config) is None:
        for each in filter(waits_to_run, listed):
            click.echo(f"{each['id']} is approved, but has not run. {_how_to_run(each)}", err=True)


@approvals.command()
@click.argument("id")
@json_option
@config_option
@coroutine
async def show(config: Config, id: str, as_json: bool) -> None:
    """Lay out all that would happen."""
    async with embedded.connect(config) as connection:
        approval, history = await get_approval(connection, id)
    if as_json:
        print_json(approval)
    else:
        click.echo(layout(approval, history))


@approvals.command()
@click.argument("id")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--digest", help="Approve only if this is the request's digest, as `show --json` gave it.")
@json_option
@config_option
@coroutine
async def approve(config: Config, id: str, yes: bool, digest: str | None, as_json: bool) -> None:
    """Show a request, and approve it. With embedded authz, a deferred call has run when this returns."""
    async with embedded.connect(config) as connection:
        approval, history = await get_approval(connection, id)
        if approval["state"] != ApprovalState.PENDING:
            hint = _how_to_run(approval) if waits_to_run(approval) and configured_endpoint(config) is None else ""
            raise Refused(f"Request {approval['id']} is not pending. {_standing_with_reason(approval)} {hint}".strip())
        click.echo(layout(approval, history), err=as_json)
        if not (yes or _confirmed()):
            raise Refused("Not approved. The request stays open.")
        result = await approving.approve(config, connection, id, approval["digest"] if digest is None else digest)
    _finish(result, as_json)


@approvals.command()
@click.argument("id")
@click.option("--reason", default="", help="The agent reads it.")
@json_option
@config_option
@coroutine
async def reject(config: Config, id: str, reason: str, as_json: bool) -> None:
    """Refuse a request."""
    async with embedded.connect(config) as connection:
        approval = await approving.reject(connection, id, reason)
    if as_json:
        print_json(approval)
    else:
        click.echo(_standing_with_reason(approval))


@approvals.command()
@click.argument("id")
@json_option
@config_option
@coroutine
async def run(config: Config, id: str, as_json: bool) -> None:
    """Run an approved deferred call that still waits, as after an interrupted `approve`. For embedded authz."""
    if configured_endpoint(config):
        raise Refused("With an authz service, `capgate serve tools` runs approved calls. Check that one is up.")
    async with embedded.connect(config) as connection:
        approval, _ = await get_approval(connection, id)
        if not waits_to_run(approval):
            raise Refused(f"Request {approval['id']} is no approved call that waits. {_standing_with_reason(approval)}")
        result = await approving.see_through(config, connection, id)
    _finish(result, as_json)


@approvals.command()
@config_option
def watch(config: Config) -> None:
    """Prompt for each request as it comes, until Ctrl-C."""
    try:
        platform.run(_watch(config))
    except (KeyboardInterrupt, click.Abort) as stop:
        # Ctrl-C is the way out, and "Aborted!" would read as if the last approval had been undone.
        if isinstance(stop, click.Abort) and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        click.echo(err=True)


async def _watch(config: Config) -> None:
    pending = pb.ListApprovalsRequest(states=[APPROVAL_STATES.to_wire[ApprovalState.PENDING]])
    async with embedded.connect(config) as connection:
        me = (await connection.operator.GetCaller(pb.GetCallerRequest())).name
        click.echo(f"Waiting for requests, as {visible(me)}. Ctrl-C ends this.", err=True)
        seen: set[str] = set()
        reachable = True
        while True:
            try:
                waiting = (await connection.operator.ListApprovals(pending)).approvals
                seen &= {each.id for each in waiting}
                for id in [each.id for each in waiting if each.id not in seen and me not in each.approved_by]:
                    if not await _prompt_for(config, connection, id):
                        return
                    seen.add(id)
                reachable = True
            except Unavailable as error:
                if reachable:
                    click.echo(f"{error} Still trying.", err=True)
                reachable = False
            await asyncio.sleep(_WATCH_SECONDS)


async def _prompt_for(config: Config, connection: Connection, id: str) -> bool:
    """False if the person has quit."""
    approval, history = await get_approval(connection, id)
    if approval["state"] != ApprovalState.PENDING:
        return True
    click.echo(f"\a\n{layout(approval, history)}")
    with _prompting():
        answers = click.Choice(["a", "r", "s", "q"], case_sensitive=False)
        answer = click.prompt("[a]pprove, [r]eject, [s]kip or [q]uit", type=answers, show_choices=False, err=True)
        reason = click.prompt("Reason, for the agent", "", show_default=False, err=True) if answer == "r" else ""
    try:
        if answer == "a":
            click.echo(_report(await approving.approve(config, connection, id, approval["digest"])))
        elif answer == "r":
            click.echo(_standing_with_reason(await approving.reject(connection, id, reason)))
    except Refused as error:
        click.echo(str(error), err=True)
    return bool(answer != "q")


def _confirmed() -> bool:
    try:
        with _prompting():
            return click.confirm("Approve?", err=True)
    except click.Abort:
        raise Refused("\nNo answer, so the request stays open. In a script, pass --yes.") from None


@contextmanager
def _prompting() -> Iterator[None]:
    """Drops keys that were typed before the request was shown, and lets Ctrl-C through the event loop's handler."""
    platform.discard_typed_input()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # The loop took a Ctrl-C a moment ago, and a prompt would never let it act.
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _finish(result: ApprovalResult, as_json: bool) -> None:
    if as_json:
        print_json(result.approval)
    if not result.succeeded:
        raise Refused(_report(result))
    click.echo(_report(result), err=as_json)


def _report(result: ApprovalResult) -> str:
    lines = [_standing_with_reason(result.approval), visible(result.text)]
    return "\n".join(filter(None, [*lines, _how_to_run(result.approval) if result.stuck else ""]))


def _standing_with_reason(approval: JsonObject) -> str:
    return visible(standing(approval) + (f" Reason: {approval['reason']}" if approval["reason"] else ""))


def _how_to_run(approval: JsonObject) -> str:
    return f"Run it with `capgate approvals run {approval['id']}`."
