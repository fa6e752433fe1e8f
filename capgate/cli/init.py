"""capgate init"""

import os
from pathlib import Path

import click

from authz.common.text import visible
from capgate.cli.options import config_path_option
from capgate.setup.examples import example, examples


@click.command()
@click.option("--example", "name", metavar="NAME", default="desk", help=f"One of: {', '.join(examples())}.")
@config_path_option
def init(config_path: str | None, name: str) -> None:
    """Write a config, from an example. Nothing is overwritten."""
    config = Path(config_path or os.environ.get("CAPGATE_CONFIG") or "capgate.yaml")
    chosen = example(name)
    written = chosen.write(config)
    click.echo(f"{chosen.summary}\nWrote {', '.join(visible(str(path)) for path in written)}.\n")
    for line in chosen.next_steps:
        click.echo(line)
