"""`capgate approvals`: the calls that wait for a person."""

import click

from authz.client import embedded
from authz.client.settings import configured_endpoint
from authz.client.wire import APPROVAL_STATES, plain
from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import Refused
from capgate.cli.approval_view import how_to_run, layout, report, standing_with_reason
from capgate.cli.approval_watch import watch_requests
from capgate.cli.options import config_option, operator_command
from capgate.cli.output import print_json, print_result, print_table
from capgate.cli.prompts import confirm
from capgate.operator import approving
from capgate.operator.approval_text import for_session_means
from capgate.operator.approving import ApprovalResult, get_approval, waits_to_run


@click.group()
def approvals() -> None:
    """Approve or reject the calls that wait."""


@approvals.command("list")
@click.option("--state", "states", multiple=True, type=click.Choice([state.value for state in ApprovalState]))
@click.option("--session", default="", metavar="ID")
@click.option(
    "--last", type=click.IntRange(1, limits.LISTED_ITEMS), default=limits.LISTED_ITEMS, help="Only the newest so many."
)
@operator_command
async def list_approvals(config: Config, states: tuple[str, ...], session: str, last: int, as_json: bool) -> None:
    """List requests, the oldest first. With no --state: all of them."""
    wanted = [APPROVAL_STATES.to_wire[ApprovalState(state)] for state in states]
    async with embedded.connect(config) as connection:
        request = pb.ListApprovalsRequest(states=wanted, session=session, limit=last)
        listed = [plain(each) for each in (await connection.operator.ListApprovals(request)).approvals]
        for each in listed:
            del each["preview"]
            if as_json and each["arguments"] is None:
                each["arguments"] = (await get_approval(connection.operator, each["id"])).approval["arguments"]
    if as_json:
        print_json(listed)
        return
    columns = ("id", "state", "created", "principal", "tickets", "tool")
    shown = (each | {"state": "for-session"} if each["for_session"] else each for each in listed)
    rows = (
        [*(each[name] for name in columns), "(large)" if each["arguments"] is None else quoted(each["arguments"])]
        for each in shown
    )
    print_table((*columns, "arguments"), rows, "No requests.")
    if any(each["for_session"] for each in listed):
        click.echo("`capgate approvals reject ID` takes back an approval for the session.", err=True)
    if len(listed) == limits.LISTED_ITEMS:
        click.echo(f"These are the newest {limits.LISTED_ITEMS:,}. See --state and --session.", err=True)
    if configured_endpoint(config) is None:
        for each in filter(waits_to_run, listed):
            click.echo(f"{each['id']} is approved, but has not run. {how_to_run(each)}", err=True)


@approvals.command()
@click.argument("id")
@operator_command
async def show(config: Config, id: str, as_json: bool) -> None:
    """Lay out all that would happen."""
    async with embedded.connect(config) as connection:
        shown = await get_approval(connection.operator, id)
    print_result(as_json, shown.approval, "" if as_json else layout(shown))


@approvals.command()
@click.argument("id")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option(
    "--for-session", is_flag=True, help="Also the session's later calls of this tool. Needs `reuse: session`."
)
@click.option("--digest", help="Approve only if this is the request's digest, as `show --json` gave it.")
@operator_command
async def approve(config: Config, id: str, yes: bool, for_session: bool, digest: str | None, as_json: bool) -> None:
    """Show a request, and approve it. With embedded authz, a deferred call has run when this returns."""
    async with embedded.connect(config) as connection:
        shown = await get_approval(connection.operator, id)
        approval = shown.approval
        if approval["state"] != ApprovalState.PENDING:
            hint = how_to_run(approval) if waits_to_run(approval) and configured_endpoint(config) is None else ""
            raise Refused(f"Request {approval['id']} is not pending. {standing_with_reason(approval)} {hint}".strip())
        click.echo(layout(shown), err=as_json)
        if for_session and approval["may_approve_for_session"]:
            click.echo(f"With --for-session, {visible(for_session_means(approval))}", err=as_json)
        if not (yes or _confirmed("Approve for the session?" if for_session else "Approve?")):
            raise Refused("Not approved. The request stays open.")
        digest = approval["digest"] if digest is None else digest
        result = await approving.approve_and_run(config, connection, id, digest, for_session)
    _finish(result, as_json)


@approvals.command()
@click.argument("id")
@click.option("--reason", default="", help="The agent reads it.")
@operator_command
async def reject(config: Config, id: str, reason: str, as_json: bool) -> None:
    """Refuse a request, or take back an approval, also one for the session."""
    async with embedded.connect(config) as connection:
        approval = await approving.reject(connection.operator, id, reason)
    print_result(as_json, approval, standing_with_reason(approval))


@approvals.command()
@click.argument("id")
@operator_command
async def run(config: Config, id: str, as_json: bool) -> None:
    """Run an approved deferred call that still waits, as after an interrupted `approve`. For embedded authz."""
    if configured_endpoint(config):
        raise Refused("With an authz service, `capgate serve tools` runs approved calls. Check that one is up.")
    async with embedded.connect(config) as connection:
        approval = (await get_approval(connection.operator, id)).approval
        if not waits_to_run(approval):
            raise Refused(f"Request {approval['id']} is no approved call that waits. {standing_with_reason(approval)}")
        result = await approving.see_through(config, connection, id)
    _finish(result, as_json)


@approvals.command()
@config_option
def watch(config: Config) -> None:
    """Prompt for each request as it comes, until Ctrl-C."""
    try:
        platform.run(watch_requests(config))
    except KeyboardInterrupt:
        click.echo(err=True)  # Ctrl-C is the way out, and "Aborted!" would read as if the last approval was undone.


def _confirmed(question: str) -> bool:
    try:
        return confirm(question)
    except click.Abort:
        raise Refused("\nNo answer, so the request stays open. In a script, pass --yes.") from None


def _finish(result: ApprovalResult, as_json: bool) -> None:
    if as_json:
        print_json(result.approval)
    if not result.succeeded:
        raise Refused(report(result))
    click.echo(report(result), err=as_json)
