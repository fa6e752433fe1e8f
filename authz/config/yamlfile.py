"""A YAML file that can say on which line a fault stands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from authz.config.model import problems_of
from authz.config.yamlparse import parse_yaml
from authz.formats.text import visible
from authz.system.textfile import read_text
from authz.vocabulary.errors import ConfigError, Location, Problem

T = TypeVar("T")


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()
        self.data, self._lines = parse_yaml(read_text(path), self.name)

    def validate(self, kind: type[T], value: Any, at: Location = ()) -> T:
        """Converts `value`, which stands at `at` in the file, to a `kind`. Raises one ConfigError with every fault."""
        try:
            return TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError as error:
            raise self.error(Problem(at + where, what) for where, what in problems_of(error)) from None

    def error(self, problems: Iterable[Problem]) -> ConfigError:
        ordered = sorted(problems, key=lambda problem: self.locate(problem.location)[1])
        return ConfigError("\n".join(dict.fromkeys(self.describe(problem) for problem in ordered)))

    def describe(self, problem: Problem) -> str:
        """`capgate.yaml:14: profiles.support.tools: ...`"""
        location, line = self.locate(problem.location)
        where = ".".join(map(str, location))
        return visible(f"{self.name}:{line}: {where}{': ' if where else ''}{problem.message}")

    def locate(self, location: Location) -> tuple[Location, int]:
        """The steps of `location` that are in the file, and the line of the last.

        A location may have steps that the file lacks. For example, a model reads a lone map as a list of one.
        """
        found: Location = ()
        node, line = self.data, self._lines.get((), 1)
        for step in location:
            key: Any = int(step) if isinstance(node, list) and str(step).isdecimal() else step
            if key in (node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()):
                node, found = node[key], (*found, key)
                line = self._lines.get(found, line)
        return found, line
