"""What the policy commands print alike."""

from collections.abc import Iterable

import click

from authz.config.file import Config
from authz.config.yamlfile import YamlFile
from authz.core.call import rule_name
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.lint.findings import Finding
from authz.vocabulary.errors import Location
from capgate.policy.edits import Edit
from capgate.yamltext import block, inline


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_findings(file: YamlFile, findings: Iterable[Finding], err: bool = False) -> None:
    for finding in findings:
        click.secho(finding.describe(file), fg="yellow" if finding.severity == "warning" else None, err=err)


def print_edits(edits: Iterable[Edit], err: bool = False) -> None:
    for edit in edits:
        click.secho(visible(rule_name(edit.location)), bold=True, err=err)
        for sign, colour, value in (("-", "red", edit.before), ("+", "green", edit.after)):
            if value is not None:
                for line in block(value) if value and isinstance(value, dict) else [inline(value)]:
                    click.secho(f"  {sign} {line}", fg=colour, err=err)


def edit_json(edit: Edit) -> JsonObject:
    return {"path": rule_name(edit.location), "before": edit.before, "after": edit.after}


def place_json(config: Config, location: Location) -> JsonObject:
    at, line = config.locate(location)
    return {"file": config.file_of(location)[0].name, "line": line, "path": rule_name(at)}
