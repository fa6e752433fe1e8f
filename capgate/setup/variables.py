"""The clients' `${...}` variables, in Capgate's terms."""

import os
import re
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from authz.formats.text import quoted
from authz.system.textfile import read_text
from authz.vocabulary.errors import ConfigError
from capgate.setup.clients import ClientFile
from capgate.setup.secrets import EnvFile, variable_name

Ask = Callable[[dict[str, Any]], str | None]
"""From one of VS Code's `inputs` to the user's answer, or None if nobody is there to ask."""

_FROM_ENVIRONMENT = re.compile(r"(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>.*))?")
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")


class Reference(NamedTuple):
    """`${NAME}`, for Capgate to expand."""

    text: str


Parts = list[str | Reference]


class Variables:
    def __init__(self, client: ClientFile, ask: Ask, saved: Mapping[str, str]) -> None:
        """`saved` is what the config's `env_file` holds already."""
        written = repr([listed.entry for each in client.lists for listed in each.servers])
        self.env_file = EnvFile(set(re.findall(r"\w+", written)), saved)
        self.dialect = client.dialect
        self._client = client
        self._ask = ask
        self._answers: dict[str, Reference] = {}

    def parts(self, text: str, workspace: Path | None, left_alone: Container[str] = ()) -> Parts:
        """Literal text and references, in turn. Raises ConfigError for a variable that has no value here."""
        parts: Parts = [""]
        end = 0
        for found in self.dialect.variable.finditer(text) if self.dialect.variable else ():
            variable = found[found.lastindex or 0]
            value = found[0] if variable in left_alone else self._value(variable, workspace or Path.cwd())
            _append(parts, text[end : found.start()])
            _append(parts, value)
            end = found.end()
        _append(parts, text[end:])
        return parts

    def from_environment(self, name: str) -> Reference | None:
        """The value is saved too, since a desktop client does not pass the shell's variables on."""
        value = os.environ.get(name) if name.isascii() and name.isidentifier() else None
        return Reference(self.env_file.share(name, value)) if value else None

    def _value(self, variable: str, workspace: Path) -> str | Reference:
        known = dict.fromkeys(_WORKSPACE, str(workspace)) | {"workspaceFolderBasename": workspace.name}
        known |= {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
        if (name := variable.partition(":-")[0]) in known:
            return known[name]
        if variable.startswith("input:"):
            return self._input(variable.removeprefix("input:"))
        if variable.startswith("file:"):
            file = self._client.path.parent / os.path.expanduser(variable.removeprefix("file:"))  # noqa: PTH111
            return Reference(self.env_file.hide(read_text(file).strip(), "file", file.name))
        if not (found := _FROM_ENVIRONMENT.fullmatch(variable)):
            raise ConfigError(f"Only the client knows {quoted('${' + variable + '}')}. Write its value in its place.")
        if reference := self.from_environment(found["name"]):
            return reference
        if found["default"] is not None:
            return found["default"]
        raise ConfigError(f"It needs the variable {found['name']}, which is not set here. Set it.")

    def _input(self, id: str) -> Reference:
        if id not in self._answers:
            name, declared = variable_name("input", id), self._client.inputs.get(id, {"id": id})
            value = os.environ.get(name) or self._ask(declared) or declared.get("default")
            if not isinstance(value, str):
                raise ConfigError(f"VS Code asks you for {quoted(id)}. Use a terminal, or set the variable {name}.")
            self._answers[id] = Reference(self.env_file.hide(value, "input", id))
        return self._answers[id]


def _append(parts: Parts, part: str | Reference) -> None:
    if isinstance(part, str) and isinstance(parts[-1], str):
        parts[-1] += part
    else:
        parts.append(part)
