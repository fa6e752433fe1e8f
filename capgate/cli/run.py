"""`capgate run`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from authz.config.file import Config
from authz.formats.text import visible
from authz.formats.times import format_duration
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, Unavailable
from capgate.cli.options import config_option
from capgate.cli.scope_options import scope_options
from capgate.cli.signals import run_until_signal
from capgate.hosting import hosted_session
from launcher.agents.invocation import AGENTS, AgentCommand
from launcher.agents.launch import has_relay, user_input
from launcher.enforcement import Ability
from launcher.opening import Hosting
from launcher.running import run_agent
from launcher.scope_request import ScopeRequest
from launcher.user_input import check_user_input


@click.command(context_settings={"allow_interspersed_args": False})
@scope_options
@click.option("--sandbox", is_flag=True, help="No network, no files and no way out but the session's tools (Linux).")
@click.option("--agent", type=click.Choice(AGENTS), help="Start this agent; COMMAND is then its arguments.")
@click.option("--chosen", multiple=True, metavar="VALUE", help="A value that the user chose. The run is then one turn.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@config_option
def run(
    config: Config,
    asked: ScopeRequest,
    sandbox: bool,
    agent: str | None,
    chosen: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Run an agent in a session, and exit with its status.

    The agent reaches its tools by starting `capgate connect` as an MCP server on stdio.
    """
    values = [value for text in chosen for value in _readings(text)]
    sys.exit(run_until_signal(_run(config, asked, AgentCommand(command, agent, sandbox, chosen=values))))


def _readings(text: str) -> Iterator[str | float]:
    """A command line has no types, so `42` stands for both the text and the number."""
    yield text
    with suppress(ValueError):
        if isinstance(value := json.loads(text), int | float) and abs(value) < 2**53 and json.dumps(value) == text:
            yield value


async def _run(config: Config, asked: ScopeRequest, command: AgentCommand) -> int:
    abilities = Ability.SANDBOX
    if supplied := user_input(command):
        abilities |= Ability.TURNS
    if has_relay(config):
        abilities |= Ability.MODEL_REQUESTS
    session = None
    try:
        async with hosted_session(config, asked, Hosting("capgate run", abilities, starts_agent=True)) as session:
            await check_user_input(session, supplied)
            return await run_agent(session, command)
    except ConfigError:
        session = None  # The agent never started, so there is nothing to sum up.
        raise
    finally:
        if session:
            with suppress(Unavailable, OSError):  # The warden has said so, or the terminal is gone.
                click.echo(_summary(await session.record()), err=True)


def _summary(record: pb.Session) -> str:
    text = f"capgate: session {record.id}: {record.allowed} allowed, {record.denied} denied, {record.waiting} pending."
    if record.pending:
        text += f" Calls that asked for approval: {record.pending}."
    if record.budgets:
        text += visible(f" Budget used: {', '.join(map(_budget, record.budgets))}.")
    if record.waiting:
        text += "\ncapgate: see what waits with `capgate approvals list`."
    return text


def _budget(use: pb.BudgetUse) -> str:
    used, most = (format_duration(float(n)) if use.name == "duration" else n for n in (use.used, use.max))
    return f"{use.name} {used} of {most}"
