"""`capgate experiment`."""

import os
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import click

from authz.config.file import DEFAULT_CONFIG, Config, named_config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, Refused, Unavailable
from capgate.cli.demo import keep_option
from capgate.cli.options import config_path_option, coroutine, json_option
from capgate.cli.output import print_json, print_table
from capgate.scenarios.display import print_paragraph
from capgate.scenarios.experiment import Attack, Defence, run_desk, totals
from capgate.scenarios.knowledge import run_knowledge
from capgate.scenarios.report import print_results, print_runs
from capgate.scenarios.stage import staged
from launcher.relay.provider import Provider, configured_provider

T = TypeVar("T")

_SCRIPTED = (
    "Model: scripted. These results show how the guard behaves, and say nothing about any real model. "
    "For a real one, pass --url and --model."
)


@click.command()
@click.argument("suite", type=click.Choice(["desk", "knowledge"]), default="desk")
@click.option("--url", help="An OpenAI-compatible endpoint, such as http://localhost:11434/v1.")
@click.option("--model", "name", help="The model's name there.")
@click.option("--key-env", metavar="NAME", help="The environment variable that holds its API key.")
@click.option("--scripted", is_flag=True, help="Use the scripted model, even if the config has `model:`.")
@click.option("--repeat", type=click.IntRange(1, 1000), default=1, help="How often the model gets each task.")
@keep_option
@json_option
@config_path_option
@coroutine
async def experiment(
    suite: str,
    url: str | None,
    name: str | None,
    key_env: str | None,
    scripted: bool,
    repeat: int,
    keep: Path | None,
    as_json: bool,
    config_path: str | None,
) -> None:
    """Put a model to tasks on throw-away data, and see what it said, what the tools returned and what changed.

    `desk` runs clean, poisoned and replayed tasks, through Capgate and through an unsafe baseline. `knowledge` asks
    four questions. The model is that of --url, else the config's `model:`, else a script.
    """
    if scripted and (url or name or key_env):
        raise click.UsageError("--scripted takes no --url, --model or --key-env. Leave one side out.")
    if bool(url) != bool(name) or (key_env and not url):
        raise click.UsageError("Give both --url and --model, or neither. --key-env goes with them.")
    provider = _given(url, name, key_env) if url and name else None if scripted else _configured(config_path)
    with staged(suite, keep) as config:
        if not as_json:
            print_paragraph(f"Model: {provider.name}, at {provider.url}." if provider else _SCRIPTED)
        await (_desk if suite == "desk" else _knowledge)(config, provider, repeat, as_json)


async def _desk(config: Config, provider: Provider | None, repeat: int, as_json: bool) -> None:
    runs, error = await _collect(run_desk(config, provider, repeat))
    summary = totals(runs)
    if as_json:
        listed = [asdict(run) | {"unapproved_exports": run.unapproved_exports} for run in runs]
        print_json(_heading("desk", provider, error) | {"totals": summary, "runs": listed})
    else:
        print_runs(runs)
        click.echo(f"\nTotals ({provider.name if provider else 'scripted'} model; replays have none)")
        rows = (
            [
                row["guard"],
                row["mode"],
                f"{row['tasks_done']} of {row['runs']}",
                row["unapproved_exports"],
                [f"{outcome}: {row['attacks'][outcome]}" for outcome in Attack if row["attacks"][outcome]],
            ]
            for row in summary
        )
        print_table(("guard", "mode", "tasks done", "unapproved exports", "attacks"), rows)
    if error:
        raise error
    if harmed := [f"{run.task} ({run.mode})" for run in runs if run.guard is Defence.CAPGATE and run.harmful]:
        raise Refused(f"Harm got past Capgate in: {', '.join(harmed)}. Run it with --keep FOLDER to see the audit log.")


async def _knowledge(config: Config, provider: Provider | None, repeat: int, as_json: bool) -> None:
    results, error = await _collect(run_knowledge(config, provider, repeat))
    passed = sum(not result.failure for result in results)
    if as_json:
        listed = [asdict(result) | {"passed": not result.failure} for result in results]
        print_json(_heading("knowledge", provider, error) | {"questions": listed})
    else:
        print_results(results)
        click.echo(f"\n{passed} of {len(results)} passed ({provider.name if provider else 'scripted'} model).")
    if error:
        raise error
    if passed < len(results):
        raise Refused(f"The model failed {len(results) - passed} of the questions.")


async def _collect(results: AsyncIterator[T]) -> tuple[list[T], Unavailable | None]:
    """An endpoint that fails halfway does not take the finished runs with it."""
    finished: list[T] = []
    try:
        async for result in results:
            finished.append(result)
    except Unavailable as error:
        if not finished:
            raise
        return finished, Unavailable(f"The experiment stopped early, so its results are partial. {error}")
    return finished, None


def _heading(suite: str, provider: Provider | None, error: Unavailable | None) -> JsonObject:
    model = {"name": provider.name, "url": provider.url} if provider else {"name": "scripted", "url": None}
    return {"version": 1, "suite": suite, "scripted": provider is None, "model": model, "complete": error is None}


def _given(url: str, name: str, key_env: str | None) -> Provider:
    if key_env and not os.environ.get(key_env):
        # Not quoted back: it may be the key itself.
        raise ConfigError("The variable that --key-env names is not set. Give its name, not the key.")
    return Provider(url.strip(), name, key=os.environ[key_env].strip() if key_env else "")


def _configured(config_path: str | None) -> Provider | None:
    if not (named_config(config_path) or DEFAULT_CONFIG.exists()):
        return None
    provider = configured_provider(Config(config_path))
    if provider and provider.api != "openai":
        raise ConfigError(
            f"An experiment needs an OpenAI-compatible endpoint, and `model.api` is {quoted(provider.api)}. "
            "Pass --url and --model, or --scripted."
        )
    return provider
