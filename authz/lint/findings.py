"""What `policy check` finds."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from authz.config.yamlfile import YamlFile
from authz.formats.text import visible
from authz.policy.schema import PinnedDefinition
from authz.vocabulary.errors import Location, Problem


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    problem: Problem

    def describe(self, file: YamlFile) -> str:
        location, message = self.problem
        return file.describe(Problem(location, message if self.severity == "error" else f"Warning: {message}"))


def error(location: Location, message: str) -> Finding:
    return Finding("error", Problem(location, visible(message)))


def warning(location: Location, message: str) -> Finding:
    return Finding("warning", Problem(location, visible(message)))


def in_file_order(file: YamlFile, findings: Iterable[Finding]) -> list[Finding]:
    """Errors first."""
    return sorted(dict.fromkeys(findings), key=lambda each: (each.severity, file.locate(each.problem.location)[1]))


class RuleFault(NamedTuple):
    """What is wrong with a rule for one of the tools that it covers."""

    location: Location
    subject: str
    """The same for the same mistake, whichever the tool."""
    message: str
    harmless_for_some: bool = False


def across(
    tools: list[PinnedDefinition], faults_of: Callable[[PinnedDefinition], Iterable[RuleFault]]
) -> Iterator[Finding]:
    """A fault for every tool is an error. One for only some of them, as under a glob, is at most a warning."""
    found: dict[tuple[Location, str], dict[str, RuleFault]] = {}
    for tool in tools:
        for fault in faults_of(tool):
            found.setdefault((fault.location, fault.subject), {})[tool.name] = fault
    for by_tool in found.values():
        first, *others = by_tool.values()
        more = f" The same goes for {len(others)} more of this rule's tools." if others else ""
        if len(by_tool) == len(tools):
            yield error(first.location, first.message + more)
        elif not first.harmless_for_some:
            yield warning(first.location, first.message + more)
