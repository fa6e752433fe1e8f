"""capgate policy apply, and history"""

import json
import sys
from contextlib import suppress

import click

from authz.client.embedded import connect
from authz.client.policy import apply_policy
from authz.client.settings import configured_endpoint
from authz.client.wire import plain
from authz.config.file import VERSION, Config
from authz.formats.text import visible
from authz.formats.tools import server_of
from authz.policy.policy import Policy
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, NotPermitted, Problem, Refused, Unavailable
from capgate.cli.options import config_path_option, json_option, operator_command
from capgate.cli.output import print_json, print_result, print_table
from capgate.cli.policy_view import edit_json, print_edits, print_findings
from capgate.cli.prompts import confirm
from capgate.policy.check import Draft, check_config
from capgate.policy.edits import differences
from capgate.policy.loading import load_policy, pins_of
from capgate.policy.versions import Versions
from capgate.yamltext import block
from launcher.opening import servers_digest
from tool_server.changes import changes

_VERSION = click.IntRange(1, 2**62)


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Without a terminal, nothing is asked either.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--comment", "-m", default="", metavar="TEXT", help="Why, for the history and the audit log.")
@click.option("--version", "earlier", type=_VERSION, metavar="N", help="Bring back this version, not the file's.")
@click.option("--replaces", type=click.IntRange(0, 2**62), metavar="N", help="Only if this version is in force.")
@json_option
@config_path_option
def apply(
    config_path: str | None,
    yes: bool,
    dry_run: bool,
    comment: str,
    earlier: int | None,
    replaces: int | None,
    as_json: bool,
) -> None:
    """Check the config's policy, show what changes, and put it in force with capgate.lock's definitions."""
    config = Config(config_path) if earlier else Draft(config_path)
    written = _checked_policy(config) if isinstance(config, Draft) else None
    old, new = platform.run(_old_and_new(config, written, earlier or 0))
    if replaces not in (None, old.version):
        raise Refused(f"Version {old.version} is in force, not {replaces}. Look at the changes again.")
    if written:
        _refuse_to_unpin(config, old, new)

    edits = list(differences(old.sections, new.sections))
    pins = list(changes(old.pins, {server: {} for server in old.pins} | new.pins))
    # With --json too, so that a CI job's log shows what it took away.
    print_edits(edits, err=as_json)
    for change in pins:
        click.echo(f"{visible(change.tool)}: {change.kind} definition", err=as_json)
    differs, version = bool(edits or pins) or not old.version, old.version
    if differs and not dry_run:
        if not yes and sys.stdin.isatty() and not confirm("Put this in force?"):
            raise Refused("Nothing was applied.")
        comment = comment or (f"Back to version {earlier}" if earlier else "")
        version = platform.run(put_in_force(config, new, visible(comment), old.version))

    if as_json:
        listed = [{"tool": change.tool, "change": change.kind} for change in pins]
        report = {"version": version, "replaces": old.version, "applied": version != old.version}
        print_json(report | {"changes": list(map(edit_json, edits)), "pins": listed})
    elif version != old.version:
        click.echo(f"Version {version} is in force.")
    else:
        click.echo("Nothing was applied." if differs else f"No changes. Version {version} is in force.")
    if config.data.get("servers") and platform.run(_runs_other_servers(config, if_unknown=not differs)):
        message = "`servers` is not a part of the policy. For a change there, restart what runs them: the MCP client,"
        click.echo(f"{message} the agent's host or `capgate serve tools`.", err=True)
    if earlier and version != old.version and configured_endpoint(config) is None:
        message = f"The next session applies {config.name} again. `capgate policy history {earlier}` prints what"
        click.echo(f"{message} to put there.", err=True)


def _checked_policy(draft: Draft) -> Policy:
    findings = check_config(draft)
    print_findings(draft, findings, err=True)
    if any(finding.severity == "error" for finding in findings):
        raise ConfigError("Nothing was applied, and the policy in force stays.")
    if draft.data.get("profiles") is None:
        message = "There are no `profiles` here. Name the file that has them, or write `profiles: {}` to allow nothing."
        raise draft.error([Problem((), message)])
    return load_policy(draft, pins_of(draft))


def _refuse_to_unpin(config: Config, old: Policy, new: Policy) -> None:
    """A lock file that was left behind would otherwise fail every call."""
    lost = (tool for tool in old.definitions if server_of(tool) not in new.pins)
    if tool := next((tool for tool in lost if any(new.grants(profile, tool) for profile in new.profiles)), None):
        raise ConfigError(
            f'{config.lock_path} lacks server "{server_of(tool)}", which is pinned and granted now, so its calls '
            "would fail. Nothing was applied. Put the lock file beside the config, or run `capgate pin`."
        )


async def _old_and_new(config: Config, written: Policy | None, earlier: int) -> tuple[Policy, Policy]:
    async with connect(config) as connection:
        versions = await Versions.read(connection)
        return await versions.get(versions.newest), written or await versions.get(earlier)


async def _runs_other_servers(config: Config, if_unknown: bool) -> bool:
    """Whether a live session began with other `servers`. Those of `serve tools` are not recorded."""
    with suppress(NotPermitted, Unavailable):
        async with connect(config) as connection:
            listed = (await connection.operator.ListSessions(pb.ListSessionsRequest())).sessions
        live = (json.loads(each.runtime_json or "{}") for each in listed if each.state == pb.SESSION_STATE_OPEN)
        return any(each["servers"] != servers_digest(config) if "servers" in each else if_unknown for each in live)
    return if_unknown


async def put_in_force(config: Config, policy: Policy, comment: str, replaces: int) -> int:
    async with connect(config) as connection:
        return (await apply_policy(connection, config, policy.pins, policy.sections, comment, replaces)).version


@click.command()
@click.argument("version", type=_VERSION, metavar="[VERSION]", required=False)
@operator_command
async def history(config: Config, version: int | None, as_json: bool) -> None:
    """List the versions of the policy, or print one. The last is in force."""
    async with connect(config) as connection:
        if version:
            stored = plain((await connection.operator.GetPolicy(pb.GetPolicyRequest(version=version))).policy)
            print_result(as_json, stored, "\n".join(block({"version": VERSION} | stored["policy"])))
            return
        listed = map(plain, (await Versions.read(connection)).listed)
    columns = ("version", "applied", "actor", "comment")
    rows = [{name: each[name] for name in columns} for each in listed]
    if as_json:
        print_json(rows)
    else:
        print_table(columns, (list(row.values()) for row in rows), "No policy has been applied yet.")
