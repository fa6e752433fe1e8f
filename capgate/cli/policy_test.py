"""capgate policy test"""

import sys
from pathlib import Path

import click

from authz.config.file import Config
from authz.core.call import rule_name
from authz.formats.text import visible
from authz.system.files import write_whole
from capgate.cli.options import config_option, json_option
from capgate.cli.output import coloured, print_json
from capgate.cli.policy_view import count, place_json
from capgate.policy.cases import DEFAULT_FILE, CaseFile
from capgate.policy.coverage import Coverage
from capgate.policy.junit import junit
from capgate.policy.loading import load_policy, pins_of
from capgate.policy.staging import Stage
from capgate.policy.testing import run_cases


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--junit", "report", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML here too.")
@click.option("--strict", is_flag=True, help="Fail also if a grant or a rule has no case.")
@click.option("--enforce", is_flag=True, help="Run the cases as if no profile had `mode: observe`.")
@json_option
@config_option
def test(
    config: Config, files: tuple[Path, ...], report: Path | None, strict: bool, enforce: bool, as_json: bool
) -> None:
    """Run cases against the config's policy. Starts no server, and spends nothing.

    The default FILE is capgate.test.yaml beside the config. Exits with 1 if a case fails.
    """
    policy, stage = load_policy(config, pins_of(config)), Stage(config)
    if enforce:
        policy = policy.enforced()
    coverage = Coverage(policy)
    loaded = [CaseFile(path) for path in files or [Path(config.name).parent / DEFAULT_FILE]]
    results = [result for file in loaded for result in run_cases(file, policy, stage, coverage)]
    failed = sum(bool(result.failure) for result in results)
    uncovered = sorted(coverage.uncovered.values(), key=lambda item: config.locate(item.location)[1])
    if report:
        write_whole(report, junit(results), 0o644)

    if as_json:
        cases = [result._asdict() | {"passed": not result.failure} for result in results]
        rules = [place_json(config, at) | {"path": rule_name(at), "message": why} for at, why in uncovered]
        print_json({"passed": len(results) - failed, "failed": failed, "cases": cases, "uncovered": rules})
    else:
        for result in results:
            click.echo(f"{coloured('fail' if result.failure else 'pass')}  {visible(result.name)}")
            if result.failure:
                click.echo(visible(f"      {result.file}:{result.line}: {result.failure}"))
        if uncovered:
            click.echo("\nNot covered:\n" + "\n".join(f"  {config.describe(item)}" for item in uncovered))
        covered = f"{coverage.total - len(uncovered)} of {coverage.total} grants and rules covered"
        click.echo(f"\n{count(len(results), 'case')}, {failed} failed; {covered}.")
    sys.exit(1 if failed or (strict and uncovered) else 0)
