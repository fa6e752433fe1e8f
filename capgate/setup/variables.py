"""The clients' `${...}` variables, in Capgate's terms."""

import os
import re
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from capgate.setup.clients import ClientFile
from capgate.setup.secrets import EnvFile, variable_name

Ask = Callable[[dict[str, Any]], str | None]
"""From one of VS Code's `inputs` to the user's answer, or None if nobody is there to ask."""

_VARIABLE = re.compile(r"\$\{([^{}]+)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>.*))?")
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR")


class Reference(NamedTuple):
    """`${NAME}`, for Capgate to expand."""

    text: str


Parts = list[str | Reference]


class Variables:
    def __init__(self, client: ClientFile, ask: Ask) -> None:
        written = repr([listed.entry for each in client.lists for listed in each.servers])
        self.env_file = EnvFile(reserved=set(re.findall(r"\$\{(?:env:)?(\w+)", written)))
        self._client = client
        self._ask = ask
        self._answers: dict[str, Reference] = {}

    def parts(self, text: str, workspace: Path | None, left_alone: Container[str] = ()) -> Parts:
        """Literal text and references, in turn. Raises ConfigError for a variable that has no value here."""
        if not self._client.expands_variables:
            return [text]
        parts: Parts = [""]
        for index, piece in enumerate(_VARIABLE.split(text)):
            part: str | Reference = piece
            if index % 2:
                part = f"${{{piece}}}" if piece in left_alone else self._value(piece, workspace or Path.cwd())
            if isinstance(part, str) and isinstance(parts[-1], str):
                parts[-1] += part
            else:
                parts.append(part)
        return parts

    def _value(self, variable: str, workspace: Path) -> str | Reference:
        known = dict.fromkeys(_WORKSPACE, str(workspace)) | {"workspaceFolderBasename": workspace.name}
        known |= {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
        if (name := variable.partition(":-")[0]) in known:
            return known[name]
        if variable.startswith("input:"):
            return self._input(variable.removeprefix("input:"))
        if not (found := _FROM_ENVIRONMENT.fullmatch(variable)):
            raise ConfigError(f"Only the client knows {quoted('${' + variable + '}')}. Write its value in its place.")
        if value := os.environ.get(found["name"]):
            # The value is kept too, since a desktop client does not pass the shell's variables on.
            return Reference(self.env_file.share(found["name"], value))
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
