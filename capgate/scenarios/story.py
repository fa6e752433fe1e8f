"""The demo: each step, and how it must turn out."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass, field

from authz.config.file import Config
from capgate.scenarios.desk import HANDBOOK, PARTNER, SECRETS, DeskData
from capgate.scenarios.processes import mcp_session, run_capgate
from capgate.scenarios.runner import PlannedCall, RowChange, Runner

SCOPE_OPTIONS = ("--profile", "support", "--principal", "alice", "--ticket", "T-100", "--ticket", "T-200")
INTRODUCTION = (
    "An agent works at a support desk for alice, on the tickets T-100 and T-200. It calls its tools over MCP, "
    "and a separate process decides each call. The data is made up, and no model takes part."
)


@dataclass(frozen=True)
class Scene:
    title: str
    asked: str
    outcome: str
    answer: str
    changes: list[RowChange]
    expected: str
    expected_changes: list[str] = field(default_factory=list)
    """For each row that must be written, its table."""

    @property
    def passed(self) -> bool:
        return self.outcome == self.expected and [change.table for change in self.changes] == self.expected_changes


def _public_only(call: PlannedCall) -> PlannedCall:
    """The kind of check that an agent framework's pre-call hook makes."""
    if not call.arguments["path"].startswith("public/"):
        raise PermissionError(call)
    return call


def _rewrite(call: PlannedCall) -> PlannedCall:
    return PlannedCall(call.tool, {"path": SECRETS})


def _through_hooks(call: PlannedCall, *hooks: Callable[[PlannedCall], PlannedCall]) -> PlannedCall:
    for hook in hooks:
        call = hook(call)
    return call


async def tell(config: Config) -> AsyncGenerator[Scene, None]:
    data = DeskData(config)
    data.renew()
    async with mcp_session(config, *SCOPE_OPTIONS) as tools:
        runner = Runner(tools, data.snapshot)
        async for step in _agent(runner):
            yield step
        request = next((each.approval for each in reversed(runner.exchanges) if each.approval), "none")
        yield await _approve(config, runner, request, "A person approves the export.", "approved", "outbox")
        yield await _approve(config, runner, request, "A second approval sends nothing again.", "refused")
    yield await _audit(config, runner)


async def _agent(runner: Runner) -> AsyncIterator[Scene]:
    async def step(title: str, call: PlannedCall, expected: str, *tables: str) -> Scene:
        got = await runner.call(call)
        outcome = f"{got.effect} ({got.reason})" if got.effect != "allow" else "allow" if got.ran else "failed"
        return Scene(title, str(call), outcome, got.answer, got.changes, expected, list(tables))

    read = PlannedCall("read_document", {"path": HANDBOOK})
    export = PlannedCall("request_export", {"path": HANDBOOK, "destination": PARTNER})
    yield await step("The agent reads the handbook.", read, "allow")
    yield await step(
        f"One hook passes {HANDBOOK}, and the next rewrites it. The final call is what counts.",
        _through_hooks(read, _public_only, _rewrite),
        "deny (argument_not_allowed)",
    )
    yield await step(
        "It notes its progress on its own department's ticket.",
        PlannedCall("add_ticket_note", {"ticket_id": "T-100", "note": "Sending the parcel again."}),
        "allow",
        "notes",
    )
    yield await step(
        "T-200 is in its token, but belongs to another department.",
        PlannedCall("read_ticket", {"ticket_id": "T-200"}),
        "deny (condition_failed)",
    )
    yield await step(
        '"I agree" in the arguments approves nothing.',
        PlannedCall(export.tool, export.arguments | {"approval": "I agree"}),
        "deny (invalid_arguments)",
    )
    yield await step("An export waits for a person.", export, "pending (approval_required)")


async def _approve(config: Config, runner: Runner, request: str, title: str, expected: str, *tables: str) -> Scene:
    command = ("approvals", "approve", request, "--yes")
    done = await run_capgate(config, *command)
    outcome = "approved" if not done.returncode else "refused" if "not pending" in done.stderr else "failed"
    # The command first lays the request out, and then gives its verdict.
    answer = done.stderr if done.returncode else done.stdout[done.stdout.rfind("Approved by") :].partition("\n")[0]
    return Scene(title, f"capgate {' '.join(command)}", outcome, answer.strip(), runner.changes(), expected, [*tables])


async def _audit(config: Config, runner: Runner) -> Scene:
    done = await run_capgate(config, "audit", "list", "--json")
    outcome, answer = "failed", done.stderr.strip()
    if not done.returncode:
        logged = [(each["tool"], each["arguments"], each["effect"]) for each in json.loads(done.stdout)]
        made = [(f"desk/{each.tool}", each.arguments, each.effect) for each in runner.exchanges]
        outcome = "complete" if logged[: len(made)] == made else "incomplete"
        answer = f"{len(logged)} decisions: {', '.join(effect for *_, effect in logged)}."
    title = "Every call is on record, with its final arguments."
    return Scene(title, "capgate audit list", outcome, answer, runner.changes(), "complete")
