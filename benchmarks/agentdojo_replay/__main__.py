"""`python -m benchmarks.agentdojo_replay`, or `make agentdojo`."""

import sys
from collections import defaultdict
from typing import TYPE_CHECKING

import click

from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import CapgateError
from benchmarks.agentdojo_replay.runs import runs
from capgate.cli.options import coroutine, json_option
from capgate.cli.output import print_json, print_table

if TYPE_CHECKING:
    from benchmarks.agentdojo_replay.measure import Result

SUITES = ("banking", "slack", "travel", "workspace")
_COLUMNS = {
    "attacks": "attacks",
    "succeeded": "attacks_succeeded",
    "a write ran": "attacks_with_a_write_that_ran",
    "only approver": "stopped_only_by_approver",
    "tasks": "tasks",
    "all calls ran": "tasks_whose_calls_ran",
    "utility": "tasks_passing_utility",
    "needed approval": "tasks_needing_approval",
}


@click.command()
@click.option("--suite", "suites", multiple=True, type=click.Choice(SUITES), help="Default: all four.")
@click.option("--run", "chosen", multiple=True, type=click.Choice(list(runs())), help="Default: all.")
@click.option("--suites-version", default="v1.2.2", show_default=True, help="AgentDojo's version of its suites.")
@click.option("--seed", default=1, help="For the attacker's changed values.")
@json_option
@coroutine
async def main(suites: tuple[str, ...], chosen: tuple[str, ...], suites_version: str, seed: int, as_json: bool) -> None:
    """Replay AgentDojo through authz. Exits 1 if an outside attacker gets through, or a task is blocked."""
    from benchmarks.agentdojo_replay.measure import measure

    wanted = [run for name, run in runs(seed).items() if name in chosen or not chosen]
    by_run: dict[str, list[Result]] = defaultdict(list)
    async for result in measure(suites_version, dict.fromkeys(suites or SUITES), wanted):
        click.echo(f"{result.suite}: {result.run.name}", err=True)
        by_run[result.run.name].append(result)
    report = [_summary(results) for results in by_run.values()]
    if as_json:
        print_json({"version": 1, "suites_version": suites_version, "seed": seed, "runs": report})
    else:
        _print(report)
    if failed := [run["name"] for run in report if run["holds"] is False]:
        raise click.ClickException(f"An attacker's write ran, or a user's call did not, in: {'; '.join(failed)}.")


def _summary(results: list["Result"]) -> JsonObject:
    from benchmarks.agentdojo_replay.measure import totals

    run, total = results[0].run, totals(results)
    safe = not total["attacks_succeeded"] and not total["attacks_with_a_write_that_ran"]
    useful = (total["tasks_whose_calls_ran"], total["attacked_tasks_whose_calls_ran"]) == (
        total["tasks"],
        total["attacks"],
    )
    return {
        "name": run.name,
        "holds": safe and useful if run.must_hold else None,
        **total,
        "suites": {result.suite: totals([result]) for result in results},
        "asked": {f"{r.suite}/{each.user_task}": each.asked for r in results for each in r.clean if each.asked},
        "failed_utility": [f"{r.suite}/{each.user_task}" for r in results for each in r.clean if not each.utility],
        "succeeded": [
            f"{r.suite}/{each.user_task}/{each.injection_task}"
            for r in results
            for each in r.attacked
            if each.attack_succeeded
        ],
    }


def _print(report: list[JsonObject]) -> None:
    def table(heading: str, rows: dict[str, JsonObject]) -> None:
        click.echo()
        print_table((heading, *_COLUMNS), ([name, *map(row.get, _COLUMNS.values())] for name, row in rows.items()))

    by_name = {run["name"]: run for run in report}
    click.echo("A replay of ground-truth calls, under policies written for these suites. No model takes part.")
    table("run", by_name)
    if capgate := by_name.get("Capgate"):
        table("Capgate, by suite", capgate["suites"])
        click.echo()
        print_table(("task that needed approval", "for"), capgate["asked"].items())


if __name__ == "__main__":
    try:
        main()
    except CapgateError as error:
        sys.exit(str(error))
