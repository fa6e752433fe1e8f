"""`capgate sessions`: what each session is, and what it did."""

from collections.abc import Sequence

import click

from authz.client import embedded
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted
from capgate.cli.options import operator_command
from capgate.cli.output import print_fields, print_json, print_table
from capgate.cli.record_view import RecordTable
from capgate.operator.records import TIMELINE_KINDS, audit_request, entry_of

_OBSERVING = "observe: a call that its profile would deny or hold runs"


@click.group()
def sessions() -> None:
    """See what each session did."""


@sessions.command("list")
@click.option("--principal", default="")
@click.option("--ticket", default="")
@click.option("--last", type=click.IntRange(1, limits.LISTED_ITEMS), default=100, show_default=True, help="How many.")
@operator_command
async def list_sessions(config: Config, principal: str, ticket: str, last: int, as_json: bool) -> None:
    """List sessions, the newest first."""
    async with embedded.connect(config) as connection:
        request = pb.ListSessionsRequest(principal=principal, ticket=ticket, limit=last)
        listed = [plain(each) for each in (await connection.operator.ListSessions(request)).sessions]
    if as_json:
        print_json(listed)
        return
    print_sessions(listed, "No sessions.")
    if len(listed) == last:
        click.echo(f"These are the newest {last:,}. See --last, --principal and --ticket.", err=True)


@sessions.command()
@click.argument("id")
@operator_command
async def show(config: Config, id: str, as_json: bool) -> None:
    """One session's scope, budgets and timeline."""
    async with embedded.connect(config) as connection:
        session = plain((await connection.operator.GetSession(pb.GetSessionRequest(session=id))).session)
        try:
            pages = connection.operator.ListAudit(audit_request(TIMELINE_KINDS, session=id))
            timeline = [entry_of(record) async for page in pages for record in page.records]
        except NotPermitted:
            timeline = None
    if as_json:
        print_json(session | {"timeline": timeline})
        return
    budgets = [f"{each['name']}: {each['used']} of {each['max']}" for each in session["budgets"]]
    reused = [f"{tool} ({id})" for id, tool in session["approved_for_session"].items()]
    mode = _OBSERVING if session["mode"] == "observe" else None
    worded = {"calls": _calls(session), "budgets": budgets, "mode": mode, "approved_for_session": reused}
    print_fields(session | {"pending": None} | worded)
    click.echo()
    if timeline is None:
        click.echo("The timeline is left out: this credential may not read the log.", err=True)
    else:
        RecordTable(decisions_only=False, one_session=True).print(timeline)


def print_sessions(listed: Sequence[JsonObject], if_empty: str) -> None:
    """With what each did."""
    columns = ("id", "state", "started", "principal", "profile", "tickets", "allowed", "denied", "waiting")
    listed = [
        each | {"profile": f"{each['profile']} (observe)"} if each["mode"] == "observe" else each for each in listed
    ]
    print_table((*columns, "calls"), ([*(each[name] for name in columns), _calls(each)] for each in listed), if_empty)


def _calls(session: JsonObject) -> list[str]:
    return [f"{count} {tool}" for tool, count in session["calls"].items()]
