"""`capgate audit`: search, verify and export the log."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from authz.client import embedded
from authz.client.wire import plain, timestamp
from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.formats.times import format_time, instant
from authz.system import platform
from authz.system.files import refuse_to_overwrite, write_whole, written_whole
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Refused, Unavailable
from authz.vocabulary.reasons import Effect
from capgate.cli.options import config_option, coroutine, json_option, operator_command
from capgate.cli.output import print_json, print_result
from capgate.cli.policy_view import count
from capgate.cli.prompts import confirm
from capgate.cli.record_view import RecordTable
from capgate.operator import export as formats
from capgate.operator import feed
from capgate.operator.checkpoints import checkpoint_of, read_heads
from capgate.operator.records import KINDS, audit_request, entry_of

_FILE = click.Path(path_type=Path, dir_okay=False)
_NAMED_RECORDS = 20
_TIME_HELP = "An age such as 2h, a date, or an RFC 3339 time."
_FILTERS = (
    click.option("--session", metavar="ID"),
    click.option("--principal"),
    click.option("--ticket"),
    click.option("--tool", metavar="SERVER/TOOL"),
    click.option("--effect", type=click.Choice([effect.value for effect in Effect])),
    click.option("--since", type=instant, metavar="TIME", help=_TIME_HELP),
    click.option("--until", type=instant, metavar="TIME"),
    click.option("--id", help="One decision."),
    click.option("--kind", "kinds", multiple=True, type=click.Choice([*KINDS, "all"])),
)


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        command = option(command)
    return command


@click.group()
def audit() -> None:
    """Search, verify and export the log."""


@audit.command("list")
@_filter_options
@click.option("--last", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Only the newest so many.")
@click.option("--follow", "-f", is_flag=True, help="Stay, and print new records. With --json: one object a line.")
@click.option("--cursor", type=_FILE, help="Print what is new since the last run with this file, as `export` does.")
@json_option
@config_option
def list_records(
    config: Config, kinds: tuple[str, ...], follow: bool, cursor: Path | None, as_json: bool, **filters: Any
) -> None:
    """List decisions, the oldest first. --kind gives other records, and --cursor gives all kinds."""
    if cursor and filters["last"]:
        raise click.UsageError("--cursor goes on from where it stopped, so it takes no --last.")
    with suppress(KeyboardInterrupt) if follow else nullcontext():  # Ctrl-C is the way out of --follow.
        if cursor:
            platform.run(_feed(config, audit_request(kinds, follow=follow, **filters), cursor))
        else:
            platform.run(_list(config, kinds or ("decision",), follow, as_json, filters))


async def _feed(config: Config, request: pb.ListAuditRequest, cursor: Path) -> None:
    """The cursor is saved after the records are out, so a crash can repeat some, and can lose none."""
    request.resume.CopyFrom(feed.read_cursor(cursor))
    async with aclosing(feed.pages(config, request, _warn)) as pages:
        async for page in pages:
            sys.stdout.buffer.write(_for_stdout(formats.json_lines(page.records)))
            sys.stdout.buffer.flush()
            with suppress(OSError):  # A pipe or a terminal cannot be synced.
                os.fsync(sys.stdout.fileno())
            feed.write_cursor(cursor, page.reached)


def _for_stdout(lines: bytes) -> bytes:
    if not sys.stdout.isatty():
        return lines
    return b"".join(f"{visible(line.decode())}\n".encode() for line in lines.splitlines())


def _warn(message: str) -> None:
    click.echo(message, err=True)


async def _list(config: Config, kinds: tuple[str, ...], follow: bool, as_json: bool, filters: dict[str, Any]) -> None:
    request = audit_request(kinds, follow=follow, resumable=follow, **filters)
    table, printed = RecordTable(decisions_only=kinds == ("decision",)), 0
    async with aclosing(feed.pages(config, request, _warn)) as pages:
        async for page in pages:
            if not (entries := [entry_of(record) for record in page.records]):
                continue
            if not as_json:
                table.print(entries)
            elif follow:
                click.echo("\n".join(map(json.dumps, entries)))
            else:
                click.echo((",\n" if printed else "[\n") + ",\n".join(map(json.dumps, entries)), nl=False)
            printed += len(entries)
    if as_json and not follow:
        click.echo("\n]" if printed else "[]")
    elif not printed:
        click.echo("No records match.", err=True)


@audit.command()
@_filter_options
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), help="Default: csv for FILE.csv, else jsonl.")
@click.option("--output", "-o", type=_FILE, help="A new file. Default: standard output.")
@config_option
@coroutine
async def export(config: Config, kinds: tuple[str, ...], form: str | None, output: Path | None, **filters: Any) -> None:
    """Stream the records of every kind as JSON Lines or CSV."""
    as_csv = form == "csv" or (form is None and output is not None and output.suffix.lower() == ".csv")
    to_terminal = output is None and sys.stdout.isatty()
    if output:
        refuse_to_overwrite(output, advice="Name a new file.")
    request, count = audit_request(kinds, count=sys.stderr.isatty() and not to_terminal, **filters), 0
    async with embedded.connect(config) as connection:
        with (
            written_whole(output) if output else nullcontext(sys.stdout.buffer) as file,
            _progress("Exporting", request.count) as advance,
        ):
            file.write(formats.CSV_HEADER if as_csv else b"")
            async for page in connection.operator.ListAudit(request):
                data = (formats.csv_rows if as_csv else formats.json_lines)(page.records)
                file.write(data if output else _for_stdout(data))
                count += len(page.records)
                advance(count, page.total)
            file.flush()
    if output:
        click.echo(f"Wrote {count:,} records to {output}.", err=True)


@audit.command()
@click.option("--checkpoint", "files", multiple=True, type=_FILE, help="From `audit checkpoint`, or the service's log.")
@operator_command
async def verify(config: Config, files: tuple[Path, ...], as_json: bool) -> None:
    """Walk every hash chain, and name the first record that was edited, deleted or moved."""
    heads = [head for file in files for head in read_heads(file)]
    last = pb.VerifyAuditResponse()
    async with embedded.connect(config) as connection:
        with _progress("Verifying", sys.stderr.isatty()) as advance:
            async for last in connection.operator.VerifyAudit(pb.VerifyAuditRequest(checkpoint=heads)):
                advance(last.checked, last.total)
    if not (last.done or last.fault):
        raise Unavailable("authz stopped before the end of the log, so nothing is shown. Run this again.")
    pruned = sorted(set(last.pruned_past_checkpoint))
    if as_json:
        report = {"ok": not last.fault, "records": last.checked, "fault": last.fault or None}
        print_json(report | {"checkpoint_heads": len(heads), "pruned_past_checkpoint": pruned})
    if last.fault:
        raise Refused(f"The log does not verify. {visible(last.fault)}\nKeep a copy of the store as it is now.")
    click.echo(f"The log verifies: {last.checked:,} records. {_reach(bool(files), bool(heads), pruned)}", err=as_json)


@audit.command()
@click.option("--output", "-o", type=_FILE, help="A new file. Default: standard output.")
@operator_command
async def checkpoint(config: Config, output: Path | None, as_json: bool) -> None:
    """Print the chains' heads as one line of JSON. Keep it where whoever can write the store cannot."""
    if output:
        refuse_to_overwrite(output, advice="An old checkpoint proves what a new one cannot: name a new file.")
    async with embedded.connect(config) as connection:
        line = json.dumps(checkpoint_of((await connection.operator.GetCheckpoint(pb.GetCheckpointRequest())).heads))
    if output:
        write_whole(output, f"{line}\n".encode())
        click.echo(f"Wrote {output}.", err=True)
    if as_json or not output:
        click.echo(line)


@audit.command()
@click.option("--before", type=instant, required=True, metavar="TIME", help=_TIME_HELP)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@operator_command
async def prune(config: Config, before: float, yes: bool, as_json: bool) -> None:
    """Delete old records for good. What is left still verifies."""
    when = format_time(before)
    if not yes:
        _confirm(f"Delete the records from before {when}, for good?")
    async with embedded.connect(config) as connection:
        request = pb.PruneAuditRequest(before=timestamp(before))
        removed = (await connection.operator.PruneAudit(request, timeout=None)).removed
    print_result(as_json, {"removed": removed, "before": when}, f"Deleted {removed:,} records from before {when}.")


@audit.command()
@click.option("--ticket")
@click.option("--principal")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@operator_command
async def erase(config: Config, ticket: str | None, principal: str | None, yes: bool, as_json: bool) -> None:
    """Erase one ticket's or principal's arguments, previews and context. The log still verifies.

    It ends their sessions, and voids their open requests. It exits 1 if some records are too old to be erased.
    """
    if bool(ticket) == bool(principal):
        raise click.UsageError("Give one of --ticket and --principal.")
    whose = f"ticket {quoted(ticket)}" if ticket else f"principal {quoted(principal)}"
    if not yes:
        _confirm(f"End the sessions of {whose}, and erase their arguments, previews and context for good?")
    request = pb.EraseAuditRequest(ticket=ticket or "", principal=principal or "")
    async with embedded.connect(config) as connection:
        report = plain(await connection.operator.EraseAudit(request, timeout=None))
    if as_json:
        print_json(report)
    if not report["sessions"]:
        raise Refused(f"The store has no session of {whose}, so nothing was erased. Names must match exactly.")
    erased = f"{count(report['sessions'], 'session')} and {count(report['erased'], 'record')}"
    click.echo(f"Erased {erased} of {whose}.", err=as_json)
    if report["kept"]:
        named = [f"{each['chain']}:{each['seq']}" for each in report["kept_records"][:_NAMED_RECORDS]]
        raise Refused(
            f"{report['kept']:,} records cannot be erased, since an earlier release wrote them: {', '.join(named)}"
            f"{' and more' if report['kept'] > len(named) else ''}. The newest is of {report['newest_kept']}. "
            "`capgate audit prune --before` a later time removes them, with all other records of that age."
        )


def _confirm(question: str) -> None:
    with suppress(click.Abort):
        if confirm(question):
            return
    raise Refused("Nothing was deleted. In a script, pass --yes.")


def _reach(has_checkpoint: bool, has_heads: bool, pruned: list[int]) -> str:
    """Says how much it proves that the log verifies."""
    if not has_heads:
        advice = "The checkpoint is of an empty log." if has_checkpoint else "For that, pass --checkpoint FILE."
        return f"This shows internal consistency only: a rewritten or cut-off log would pass. {advice}"
    if pruned:
        chains = ", ".join(map(str, pruned))
        return (
            f"But some checkpointed records have since been pruned, and could not be compared (chains: {chains}). "
            "Check who pruned, with `capgate audit list --kind operator`."
        )
    return "It holds all that the checkpoint vouches for."


@contextmanager
def _progress(title: str, shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how many records are done, and the total (0 until it is known)."""
    if not shown:
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
