"""`capgate doctor`."""

import click

from authz.config.file import Config
from authz.formats.text import visible
from capgate.cli.options import operator_command
from capgate.cli.output import coloured, print_json
from capgate.doctor.diagnosis import Diagnosis
from capgate.doctor.isolation import check_isolation
from capgate.doctor.model import check_model
from capgate.doctor.tools import check_tools

_LAYERS = {"tools": check_tools, "isolation": check_isolation, "model": check_model}
_STATUS_WIDTH = 9


@click.command()
@click.argument("layers", nargs=-1, type=click.Choice(list(_LAYERS)))
@operator_command
async def doctor(config: Config, layers: tuple[str, ...], as_json: bool) -> None:
    """Check the tools and authz, the sandbox, and the model endpoint, each apart from the others.

    Name layers to check only those. The model is sent one short request. Exits 1 if a check fails.
    """
    report = []
    for layer in dict.fromkeys(layers or _LAYERS):
        if not as_json:
            click.secho(layer, bold=True)
        async for finding in _LAYERS[layer](config):
            report.append({"layer": layer} | finding._asdict())
            if not as_json:
                _show(finding)
    if as_json:
        print_json(report)
    if any(row["status"] == "fail" for row in report):
        raise click.exceptions.Exit(1)


def _show(finding: Diagnosis) -> None:
    first, *rest = f"{finding.check}: {finding.detail}".split("\n")
    click.echo(f"  {coloured(finding.status)}{' ' * (_STATUS_WIDTH - len(finding.status))}{visible(first)}")
    for line in (*rest, *([f"Fix: {finding.fix}"] if finding.fix else [])):
        click.echo(f"  {' ' * _STATUS_WIDTH}{visible(line)}")
