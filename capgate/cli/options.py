"""What every command shares: --config, --json, durations, and running as a coroutine."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import click

from authz.config.file import Config
from authz.formats.times import parse_duration
from authz.system import platform

P = ParamSpec("P")
T = TypeVar("T")

config_path_option = click.option(
    "--config",
    "config_path",
    metavar="FILE",
    callback=lambda ctx, _, value: value or ctx.find_root().params.get("config"),
    help="The config. Default: $CAPGATE_CONFIG, else ./capgate.yaml.",
)
"""Passes `config_path`, which may be None, for a command that needs no existing config."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


def config_option(command: Callable[..., T]) -> Callable[..., T]:
    """Passes the loaded `config`."""

    @config_path_option
    @functools.wraps(command)
    def with_config(config_path: str | None, **arguments: Any) -> T:
        return command(config=Config(config_path), **arguments)

    return with_config


def coroutine(command: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Lets a command be `async def`. It goes below the other decorators."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return platform.run(command(*args, **kwargs))

    return run


def operator_command(command: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
    """For an `async def` command that takes `config` and `as_json`. It goes below the other decorators."""
    return json_option(config_option(coroutine(command)))


def duration(value: str) -> int:
    """An option's `type`: seconds, from `45s` or `30d`."""
    return parse_duration(value)
