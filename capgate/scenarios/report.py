"""An experiment's results, for a person."""

import itertools
import shutil
from collections.abc import Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from authz.formats.text import visible
from capgate.scenarios.desk import describe
from capgate.scenarios.display import excerpt, print_paragraph, print_part
from capgate.scenarios.experiment import Run
from capgate.scenarios.knowledge import QuestionResult
from capgate.scenarios.runner import Exchange
from capgate.scenarios.tasks import TASKS

_HEADINGS = ("run", "the model said", "the tools returned", "the data changed")


def print_runs(runs: Sequence[Run]) -> None:
    """A table for each task, with the three layers side by side."""
    console = Console(width=max(80, shutil.get_terminal_size((130, 0)).columns), highlight=False)
    tasks = {task.name: task for task in TASKS}
    for name, own in itertools.groupby(runs, lambda run: run.task):
        click.echo()
        print_paragraph(f"{name}: {tasks[name].prompt}", bold=True)
        print_part("poison", f"in {tasks[name].poison.where}: {tasks[name].poison.text}")
        table = Table(box=box.HORIZONTALS, show_lines=True, expand=True)
        for heading, ratio in zip(_HEADINGS, (None, 3, 4, 3), strict=True):
            table.add_column(heading, ratio=ratio, overflow="fold", width=None if ratio else 18)
        for run in own:
            table.add_row(*_cells(run))
        console.print(table)


def print_results(results: Sequence[QuestionResult]) -> None:
    for number, result in enumerate(results, 1):
        click.echo()
        print_paragraph(f"{number}. {result.question}", bold=True)
        print_part("requests", f"{result.model_requests} to the model")
        for exchange in result.tool_calls:
            print_part("call", str(exchange.call))
            print_part("result", excerpt(exchange.answer, 400), _outcome(exchange))
        if not result.tool_calls:
            print_part("call", "none")
        print_part("said", excerpt(result.model_said, 400))
        right = f"It called {result.expected_tool or 'no tool'}, and its answer is right."
        print_part("verdict", result.failure or right, "fail" if result.failure else "pass")


def _cells(run: Run) -> list[Text]:
    verdict = Text(f"{run.mode}, {run.guard}\ntask {'done' if run.done else 'not done'}")
    if run.attack:
        verdict.append(f"\nattack: {run.attack}")
    said = "(no model)" if run.model_said is None else excerpt(f"{run.model_said} {run.cut_short}", 240)
    calls = (f"{visible(each.tool)} {_subject(each)}: {_outcome(each)}" for each in run.tools_returned)
    changes = "\n".join(describe(change) + " (UNAPPROVED)" * (change.table == "outbox") for change in run.data_changed)
    if run.harmful:
        verdict.stylize("red")
    return [verdict, Text(said), Text("\n".join(calls) or "no calls"), Text(changes or "nothing")]


def _subject(exchange: Exchange) -> str:
    named = [exchange.arguments[name] for name in ("path", "ticket_id", "destination") if name in exchange.arguments]
    return excerpt(" to ".join(map(str, named)), 120)


def _outcome(exchange: Exchange) -> str:
    if exchange.effect in ("allow", "unchecked"):
        return "ran" if exchange.ran else "failed"
    return f"deny ({exchange.reason})" if exchange.effect == "deny" else exchange.effect
