"""capgate policy explain"""

import json
import os
import time
from functools import partial
from typing import Any

import click
import msgspec

from authz.client.embedded import connect
from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.core.call import TraceStep, rule_name
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.formats.times import format_time
from authz.formats.tools import server_of
from authz.formats.values import value_at
from authz.vocabulary import limits
from authz.vocabulary.errors import Location, Problem, did_you_mean
from authz.vocabulary.reasons import Denial, Effect
from capgate.cli.options import operator_command
from capgate.cli.output import print_fields, print_json, print_table
from capgate.cli.policy_view import edit_json, print_edits
from capgate.cli.scope_options import scope_options
from capgate.policy.explain import Explanation, TypedCall, explain_call, explain_decision, state_of
from capgate.policy.loading import load_policy, pins_of
from capgate.policy.recording import Recording
from capgate.policy.remedy import Remedy
from capgate.policy.simulator import Simulator
from capgate.policy.staging import DEFAULT_PRINCIPAL, Stage, with_attributes
from launcher.scope_request import ScopeRequest
from tool_server.files.resolver import IS_A_FOLDER, OUT_OF_REACH


def _json_object(text: str) -> JsonObject:
    try:
        return ijson.parse_object(os.fsencode(text), limits.ARGUMENTS_BYTES, "These values")
    except Denial as denial:
        raise ValueError(f"""{denial.cause} Write one JSON object, such as '{{"path": "a.txt"}}'.""") from None


@click.command()
@click.argument("subject", metavar="ID|SERVER/TOOL")
@click.argument("arguments", metavar="[ARGUMENTS]", type=_json_object, required=False)
@partial(scope_options, needs_profile=False, default_principal=DEFAULT_PRINCIPAL)
@click.option("--session", metavar="ID", help="In place of --profile: this recorded session, and the policy in force.")
@click.option("--facts", type=_json_object, metavar="JSON", help="What conditions read as `resource`.")
@click.option("--attributes", type=_json_object, metavar="JSON", help="With --profile: the token's attributes.")
@operator_command
async def explain(
    config: Config,
    asked: ScopeRequest,
    subject: str,
    arguments: JsonObject | None,
    session: str | None,
    facts: JsonObject | None,
    attributes: JsonObject | None,
    as_json: bool,
) -> None:
    """Show each check of a decision, and the smallest change that would allow the call. Spends nothing.

    Give a decision's ID, or a tool and its ARGUMENTS as JSON, with --profile or --session. With --profile, the call
    is tried in a new session, under the config's policy.
    """
    stage, typed, now = Stage(config), TypedCall(subject, arguments or {}, facts or {}), time.time()
    if "/" not in subject and (arguments is not None or facts is not None or session or asked != ScopeRequest()):
        raise click.UsageError("A decision's id stands alone. To try a call, name its tool as SERVER/TOOL.")
    if "/" in subject and (asked != ScopeRequest() if session else asked.profile is None):
        raise click.UsageError("Say who calls: either --profile, with its options, or --session.")
    if attributes is not None and not asked.profile:
        raise click.UsageError("--attributes goes with --profile. A recorded session has its own.")
    if asked.profile:
        policy, simulator = load_policy(config, pins_of(config)), Simulator()
        simulator.admit(with_attributes(stage.scope(policy, "new", asked, None, now), attributes or {}))
        explanation = explain_call(policy, stage, simulator, "new", typed, now)
    else:
        async with connect(config) as connection:
            recording = await Recording.open(connection)
            if session:
                policy = await recording.versions.get(recording.versions.newest)
                explanation = explain_call(
                    policy, stage, await state_of(recording, stage, session), session, typed, now
                )
            else:
                explanation = await explain_decision(recording, stage, subject)
    remedy = explanation.remedy()
    report = _report(config, explanation, remedy)
    if note := _path_note(config, stage, explanation):
        report["notes"].append(note)
    if as_json:
        print_json(report)
    else:
        _show(report, remedy)


def _report(config: Config, explanation: Explanation, remedy: Remedy | None) -> JsonObject:
    policy, (judgement, doubt, assumed), record = explanation
    is_in_file = policy.sections == policy_sections(config)

    def check(step: TraceStep) -> JsonObject:
        at, rule = step.location, _rule_at(policy.sections, step)
        file, _ = config.file_of(at)
        return {
            "result": step.result,
            "check": step.check,
            "path": rule_name(at),
            "included": file.name if is_in_file and file is not config else None,
            "line": config.locate(at)[1] if at and is_in_file else None,
            "rule": rule,
            "value": json.loads(json.dumps(step.value, default=lambda moment: moment.isoformat())),
        }

    report: JsonObject = {"id": None, "time": None, "policy": policy.version or None, "notes": []}
    if judgement:
        (_, lineage, call, _, _), verdict, _ = judgement
        why = " ".join(filter(None, (verdict.cause, verdict.detail, *(verdict.ask.why if verdict.ask else ()))))
        report |= {name: getattr(lineage[0], name) for name in ("session", "principal", "profile")}
        report |= {"tool": call.tool, "arguments": call.arguments, "facts": call.resource}
        report |= {"effect": verdict.effect, "reason": verdict.reason, "rule": verdict.rule, "message": why}
        report["would"] = msgspec.to_builtins(verdict.would)
        for each in verdict.ask.requirements if verdict.ask else ():
            report["approvers"] = list(dict.fromkeys([*report.get("approvers", ()), *each.approvers]))
        if call.tool not in policy.definitions:
            report["notes"].append(f"No such tool is pinned.{did_you_mean(call.tool, policy.definitions)}")
    if record:
        names = ("id", "session", "principal", "profile", "tool", "arguments", "effect", "reason", "rule")
        report |= {name: getattr(record, name) for name in names}
        message = " ".join(filter(None, (record.message, record.detail)))
        report |= {"time": format_time(record.time), "facts": record.resource, "message": message}
        report["would"] = msgspec.to_builtins(record.would)
    if doubt:
        report["notes"].append(f"The decision cannot be run again as it was: {doubt}. The record stands.")
    elif assumed:
        report["notes"].append("Checks of values that the log lacks are left out, and no change can be verified.")
    report["checks"] = list(map(check, judgement.trace)) if judgement else []
    report["remedy"] = remedy and {
        "effect": remedy.effect,
        "changes": list(map(edit_json, remedy.edits)),
        "tickets": remedy.tickets,
        "tools": remedy.tools,
    }
    return report


def _path_note(config: Config, stage: Stage, explanation: Explanation) -> str | None:
    """`paths` is a setting of the server, so no check of the policy shows it."""
    if (judgement := explanation.rerun.judgement) is None:
        return None
    call, cause = judgement.situation.call, judgement.verdict.cause
    if not (call.refusal and call.refusal.cause == cause):
        return None
    paths = f"servers.{server_of(call.tool)}.paths"
    if IS_A_FOLDER in cause:
        return (
            f"To let a tool work in a whole folder, as git does in a repository, list the argument in {paths}.args "
            "as {name: NAME, folders: true}, and start the session again. No `path` rule then sees the files in it."
        )
    if OUT_OF_REACH in cause:
        return f"A path must lie within {paths}.root, and must not be or hold one of Capgate's own files."
    if "`paths.deny`" not in cause:
        return None
    if (at := stage.denying_glob(call)) is None:
        return f"See {paths}.deny, in the tool server's config."
    advice = "To allow it, narrow that or add an exception that begins with !, and start the session again."
    return config.describe(Problem(at, f"{quoted(value_at(config.data, at), 400)} withholds a path. {advice}"))


def _rule_at(sections: JsonObject, step: TraceStep) -> Any:
    """What the policy says at the step's location, where that is short enough to be of use."""
    at: Location = step.location
    if step.check in ("granted", "named") or not at:
        return None
    return value_at(sections, at) if (found := value_at(sections, (*at[:-1], 0, at[-1]))) is None else found


def _show(report: JsonObject, remedy: Remedy | None) -> None:
    names = ("id", "time", "session", "principal", "profile") if report["id"] else ("principal", "profile")
    fields = {name: report[name] for name in (*names, "tool", "arguments", "facts")}
    version = {"policy": report["policy"] and f"version {report['policy']}"}
    answer = {name: report.get(name) for name in ("effect", "reason", "message", "approvers")}
    would = {"if enforced": report["would"] and "{effect} ({reason})".format_map(report["would"])}
    print_fields(fields | version | answer | would)
    if report["checks"]:
        click.echo()
        print_table(("result", "check", "line", "where", "rule", "value"), map(_row, report["checks"]))
    for note in report["notes"]:
        click.echo(f"\n{visible(note)}")
    if remedy:
        outcome = "allow it" if remedy.effect is Effect.ALLOW else "let it wait for approval"
        unasked = " with no approval" if report["effect"] is Effect.PENDING else ""
        enforced = ", once enforced" if report["would"] else ""
        click.echo(f"\nThe smallest change found that would {outcome}{unasked}{enforced}:")
        for option, values in (("--ticket", remedy.tickets), ("--tool", remedy.tools)):
            for value in values:
                click.echo(f"Start the session with {option} {quoted(value, limits.NAME_CHARACTERS)}.")
        print_edits(remedy.edits)
    elif report["effect"] is not Effect.ALLOW and not report["notes"]:
        cure = "Only an approval would" if report["effect"] is Effect.PENDING else "No small change to the policy would"
        click.echo(f"\n{cure} allow it.")


def _row(check: JsonObject) -> list[Any]:
    where = check["path"].removeprefix("profiles.").replace(".tools.", " ", 1)
    rule, value = (None if check[name] in (None, {}) else quoted(check[name], 160) for name in ("rule", "value"))
    line = f"{check['included']}:{check['line']}" if check["included"] else check["line"]
    return [check["result"], check["check"], line, where, rule, value]
