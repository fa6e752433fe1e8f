"""capgate policy"""

import sys

import click

from capgate.cli import policy_apply, policy_explain, policy_replay, policy_test
from capgate.cli.options import config_path_option, json_option
from capgate.cli.output import print_json
from capgate.cli.policy_view import count, place_json, print_findings
from capgate.policy.check import Draft, check_config


@click.group()
def policy() -> None:
    """Check, test, explain and apply the policy."""


@policy.command()
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@json_option
@config_path_option
def check(config_path: str | None, strict: bool, as_json: bool) -> None:
    """Find every mistake in the config, against capgate.lock. Starts no server.

    Exits with 1 if there is an error.
    """
    draft = Draft(config_path)
    findings = check_config(draft)
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        print_json(
            [{"severity": severity, **place_json(draft, at), "message": what} for severity, (at, what) in findings]
        )
    else:
        print_findings(draft, findings)
        click.echo(f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}.")
    sys.exit(1 if errors or (strict and findings) else 0)


@policy.command()
@json_option
@config_path_option
def schema(config_path: str | None, as_json: bool) -> None:
    """Print the config's JSON Schema, for editors."""
    from capgate.config import json_schema

    print_json(json_schema())


for command in (
    policy_test.test,
    policy_explain.explain,
    policy_replay.replay,
    policy_replay.observed,
    policy_replay.suggest,
    policy_apply.apply,
    policy_apply.history,
):
    policy.add_command(command)
