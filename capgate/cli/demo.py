"""`capgate demo`."""

from contextlib import aclosing
from dataclasses import asdict
from pathlib import Path

import click

from authz.vocabulary.errors import Refused
from capgate.cli.options import coroutine, json_option
from capgate.cli.output import print_json
from capgate.scenarios.desk import describe
from capgate.scenarios.display import excerpt, print_paragraph, print_part
from capgate.scenarios.stage import staged
from capgate.scenarios.story import INTRODUCTION, Scene, tell

keep_option = click.option(
    "--keep",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Work in this new folder and keep it, with its config, data and audit log.",
)


@click.command()
@keep_option
@json_option
@click.option("--config", hidden=True, expose_value=False)  # Every command takes it. The demo brings its own.
@coroutine
async def demo(keep: Path | None, as_json: bool) -> None:
    """See the whole story on sample data, in a temporary folder. It reads no config of yours."""
    steps: list[Scene] = []
    with staged("desk", keep) as config:
        if not as_json:
            print_paragraph(INTRODUCTION)
        async with aclosing(tell(config)) as story:
            async for step in story:
                steps.append(step)
                if not as_json:
                    _print_step(len(steps), step)
    failed = [str(number) for number, step in enumerate(steps, 1) if not step.passed]
    if as_json:
        listed = [asdict(step) | {"passed": step.passed} for step in steps]
        print_json({"passed": not failed, "folder": keep and str(config.folder), "steps": listed})
    if failed:
        advice = "" if keep else " Run it with --keep FOLDER to look at its audit log."
        raise Refused(f"\nThe demo failed. Steps that turned out otherwise: {', '.join(failed)}.{advice}")
    if not as_json:
        click.echo(f"\nAll {len(steps)} steps turned out as they should.")
        if keep:
            click.echo(f"Kept in {click.format_filename(config.folder)}. There, try `capgate console`.")
        else:
            click.echo("Next: `capgate init --example desk` gives you this desk and its policy.")


def _print_step(number: int, step: Scene) -> None:
    click.echo()
    print_paragraph(f"{number}. {step.title}", bold=True)
    print_part("asked", step.asked)
    print_part("answer", excerpt(step.answer, 72 if step.outcome == "allow" else 400), step.outcome)
    print_part("data", "; ".join(map(describe, step.changes)) or "unchanged")
    if not step.passed:
        written = f"one new row in {', '.join(step.expected_changes)}" if step.expected_changes else "no change"
        print_part("check", f"expected {step.expected}, and {written}.", "failed")
