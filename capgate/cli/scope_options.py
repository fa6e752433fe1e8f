"""The options that say what a session may do and for whom."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from authz.vocabulary.errors import ConfigError
from launcher.scope_request import ScopeRequest, context_of

T = TypeVar("T")


def _once(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Click would let the last one win, and a session would silently act for someone else."""
    if len(set(values)) > 1:
        raise click.BadParameter("a session has one. Give it once.")
    return values[0] if values else None


def _context(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    try:
        return context_of(pairs)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def scope_options(
    command: Callable[..., T], needs_profile: bool = True, default_principal: str = "the OS user, if embedded"
) -> Callable[..., T]:
    """Passes `asked`."""

    @click.option("--profile", metavar="NAME", multiple=True, callback=_once, help="The profile in the policy.")
    @click.option(
        "--principal",
        metavar="USER",
        multiple=True,
        callback=_once,
        help=f"Whom the agent acts for. Default: {default_principal}.",
    )
    @click.option("--ticket", "tickets", metavar="ID", multiple=True, help="A ticket that it works on. May repeat.")
    @click.option("--tool", "tools", metavar="SERVER/TOOL", multiple=True, help="Only this tool. May repeat.")
    @click.option(
        "--context", metavar="KEY=VALUE", multiple=True, callback=_context, help="A fact of this task. May repeat."
    )
    @functools.wraps(command)
    def with_scope(
        profile: str | None,
        principal: str | None,
        tickets: tuple[str, ...],
        tools: tuple[str, ...],
        context: dict[str, list[str]],
        **arguments: Any,
    ) -> T:
        if needs_profile and profile is None and not arguments.get("parent"):
            raise click.UsageError("Missing option '--profile'.")
        return command(asked=ScopeRequest(profile, principal, tickets or None, tools or None, context), **arguments)

    return with_scope
