"""capgate policy replay, observed and suggest"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from authz.audit.records import DecisionRecord
from authz.client.embedded import connect
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.formats.times import format_time, instant
from authz.vocabulary.errors import Problem
from authz.vocabulary.reasons import Effect
from capgate.cli.options import operator_command
from capgate.cli.output import coloured, print_json
from capgate.cli.policy_view import count
from capgate.policy import observed as observing
from capgate.policy import replay as replaying
from capgate.policy import suggest as suggesting
from capgate.policy.loading import load_policy, pins_of
from capgate.policy.recording import Recording, Selection
from capgate.policy.staging import Stage
from capgate.yamltext import block
from tool_server.settings import server_settings

T = TypeVar("T")

_SHOWN_CALLS = 5


def _selection_options(command: Callable[..., T]) -> Callable[..., T]:
    """Passes `selection`."""

    @click.option("--session", "sessions", metavar="ID", multiple=True, help="With its sub-agents. May repeat.")
    @click.option("--profile", default="", metavar="NAME", help="Only the sessions of this profile.")
    @click.option("--principal", default="", metavar="USER", help="Only this principal's sessions.")
    @click.option("--ticket", default="", metavar="ID", help="Only the sessions that have this ticket.")
    @click.option("--since", type=instant, metavar="TIME", help="An age such as 7d, or a date or time.")
    @click.option("--until", type=instant, metavar="TIME", help="Likewise.")
    @functools.wraps(command)
    def with_selection(**arguments: Any) -> T:
        selection = Selection(*(arguments.pop(name) for name in Selection._fields))
        return command(selection=selection, **arguments)

    return with_selection


@click.command()
@click.argument("file", metavar="[NEW.yaml]", required=False)
@_selection_options
@click.option("--strict", is_flag=True, help="Exit with 1 if a call would flip, or cannot be judged.")
@operator_command
async def replay(config: Config, file: str | None, selection: Selection, strict: bool, as_json: bool) -> None:
    """Run the recorded calls against a candidate policy, and report what would flip. Changes nothing.

    The default candidate is the config's own policy. Of `servers`, only `paths.deny` is replayed.
    """
    candidate = Config(file) if file else config
    if candidate.data.get("profiles") is None:
        raise candidate.error([Problem((), "There are no `profiles` here. Name a file that has the whole policy.")])
    async with connect(config) as connection:
        recording = await Recording.open(connection)
        in_force = await recording.versions.get(recording.versions.newest)
        policy = load_policy(candidate, in_force.pins | pins_of(config) | pins_of(candidate))
        result = await replaying.replay(recording, Stage(config, candidate), policy, selection)

    before, after = _unreplayed_settings(config), _unreplayed_settings(candidate)
    others = sorted(name for name in before | after if after and before.get(name) != after.get(name))
    flips = sorted(result.flips.items(), key=lambda group: (group[0].before, -len(group[1])))
    if as_json:
        flipped = [flip._asdict() | {"calls": list(map(_call_json, calls))} for flip, calls in flips]
        unjudged = [{"why": why, "calls": list(map(_call_json, calls))} for why, calls in result.unjudged.items()]
        counts = {"calls": result.calls, "unchanged": result.unchanged}
        print_json(counts | {"flips": flipped, "unjudged": unjudged, "servers_not_replayed": others})
    else:
        for flip, calls in flips:
            change = f"{coloured(flip.before)} -> {coloured(flip.after)}"
            _print_group(f"{change}: {visible(flip.rule)} ({flip.reason})", calls)
        for why, calls in result.unjudged.items():
            _print_group(f"Cannot be judged: {why}", calls)
        changed, unknown = (sum(map(len, groups.values())) for groups in (result.flips, result.unjudged))
        summary = f"{result.unchanged:,} unchanged, {changed:,} would flip, {unknown:,} cannot be judged"
        click.echo(f"{count(result.calls, 'recorded call')}: {summary}.")
        if others:
            click.echo(f"Not replayed: the changes under `servers`, other than `paths.deny`, to {', '.join(others)}.")
    sys.exit(1 if strict and result.calls != result.unchanged else 0)


@click.command()
@_selection_options
@click.option("--strict", is_flag=True, help="Exit with 1 if enforcing would have stopped a call.")
@operator_command
async def observed(config: Config, selection: Selection, strict: bool, as_json: bool) -> None:
    """List, by rule, the calls that ran under `mode: observe` and that enforcing would have stopped."""
    async with connect(config) as connection:
        result = await observing.observed(await Recording.open(connection), Stage(config), selection)
    stops = sorted(result.stops.items(), key=lambda group: -len(group[1]))
    stopped = result.erased + sum(map(len, result.stops.values()))
    if as_json:
        rules = [stop._asdict() | {"calls": list(map(_call_json, calls))} for stop, calls in stops]
        print_json({"calls": result.calls, "observed": stopped, "erased": result.erased, "rules": rules})
    else:
        for stop, calls in stops:
            _print_group(f"{coloured(stop.effect)}: {visible(stop.rule)} ({stop.reason})", calls)
        erased = f" Of those, {result.erased:,} were erased, and are not listed." if result.erased else ""
        click.echo(
            f"{count(result.calls, 'recorded call')}: enforcing would have stopped {stopped:,} that ran.{erased}"
        )
    sys.exit(1 if strict and stopped else 0)


@click.command()
@_selection_options
@operator_command
async def suggest(config: Config, selection: Selection, as_json: bool) -> None:
    """Print the tightest profiles that allow what the recorded sessions were allowed, as YAML to review."""
    async with connect(config) as connection:
        recording, stage = await Recording.open(connection), Stage(config)
        suggestion = await suggesting.suggest(recording, stage, selection)
        result = await replaying.replay(recording, stage, suggestion.policy(), selection)
    notes = suggestion.notes + [
        f"{flip.rule} would stop {count(len(calls), 'allowed call')}. Mend it by hand."
        for flip, calls in result.flips.items()
        if flip.before is Effect.ALLOW
    ]
    if as_json:
        counts = {"calls": suggestion.calls, "sessions": sorted(suggestion.sessions)}
        print_json(counts | {"notes": notes, "policy": suggestion.document})
        return
    source = f"{count(suggestion.calls, 'allowed call')} in {count(len(suggestion.sessions), 'session')}"
    comments = [f"From {source}. The agent chose these values: review them.", *notes]
    click.echo("\n".join([*(f"# {visible(comment)}" for comment in comments), *block(suggestion.document)]))


def _unreplayed_settings(config: Config) -> JsonObject:
    return {name: each.model_dump(exclude={"paths": {"deny"}}) for name, each in server_settings(config).items()}


def _print_group(heading: str, calls: list[DecisionRecord]) -> None:
    click.echo(f"{heading}, {count(len(calls), 'call')}")
    for call in calls[:_SHOWN_CALLS]:
        click.echo(visible(f"  {call.id}  {call.principal}  {call.tool} {quoted(call.arguments, 120)}"))
    if len(calls) > _SHOWN_CALLS:
        click.echo(f"  and {len(calls) - _SHOWN_CALLS:,} more; --json lists them all")
    click.echo()


def _call_json(call: DecisionRecord) -> JsonObject:
    fields = {name: getattr(call, name) for name in ("id", "session", "principal", "tool", "arguments")}
    return fields | {"time": format_time(call.time)}
