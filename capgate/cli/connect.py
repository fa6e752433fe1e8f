"""`capgate connect`. An agent may start it often, so it imports next to nothing."""

import sys

import click

from launcher.connect import main


@click.command()
@click.option("--config", metavar="FILE", expose_value=False, help="Ignored: the session has its config.")
def connect() -> None:
    """Inside `capgate run`: MCP on stdio, relayed to the session's tool server."""
    sys.exit(main())
