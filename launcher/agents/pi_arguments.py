"""Reading Pi's command line as Pi does (0.73 and 1.10), to learn its mode, its prompts and the files that it names."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from launcher.agents.invocation import Invocation

_TOOLS = "The profile says which tools Pi has. Narrow them with `capgate run --tool`."
_SESSIONS = "An earlier Pi session brings back its working folder, and the .pi/ in it. Start a new one."
_REFUSED = {
    **dict.fromkeys(("--tools", "-t", "--no-tools", "-nt", "--no-builtin-tools", "-nbt"), _TOOLS),
    **dict.fromkeys(("--continue", "-c", "--resume", "-r", "--session", "--session-id", "--fork"), _SESSIONS),
    "--api-key": "Pi would hold the key, and every process could read it. Put it in `model:`.",
}
_TAKING_A_FILE = ("--extension", "-e", "--skill", "--prompt-template", "--theme")
_TAKING_TEXT_OR_FILE = ("--system-prompt", "--append-system-prompt")
_TAKING_A_VALUE = (
    *("--mode", "--provider", "--model", "--models", "--thinking", "--session-dir", "--export"),
    *("--name", "-n", "--exclude-tools", "-xt", "--use-theme", "--tui-mode"),
)


@dataclass
class Parsed:
    arguments: list[str] = field(default_factory=list)
    """With each path made absolute, since Pi starts in another folder."""
    files: list[Path] = field(default_factory=list)
    mode: Literal["interactive", "print", "rpc"] = "interactive"
    """JSON mode is print mode with other output."""
    messages: list[str] = field(default_factory=list)


def parse(command: Invocation) -> Parsed:
    parsed, remaining = Parsed(), list(command.argv)
    mode, printing = "text", not os.isatty(command.stdin)

    def is_file(text: str) -> bool:
        return os.path.isfile(command.cwd / text)  # noqa: PTH113 - Path's version raises on a long text

    def file(name: str) -> str:
        path = command.cwd / os.path.expanduser(name)  # noqa: PTH111 - Path's version raises on an unknown user
        if not name or not os.path.exists(path):  # noqa: PTH110 - Path's version raises on a long name
            raise ConfigError(f"{quoted(name)}: no such file. Give Pi the path of a local one.")
        parsed.files.append(path)
        return str(path)

    def add_input(word: str) -> None:
        if word.startswith("@"):
            word = f"@{file(word[1:])}"
        else:
            parsed.messages.append(word)
        parsed.arguments.append(word)

    while remaining:
        word = remaining.pop(0)
        if word == "--":
            parsed.arguments.append(word)
            for rest in remaining:
                add_input(rest)
            break
        if word in _REFUSED:
            raise ConfigError(f"Leave out Pi's {word}. {_REFUSED[word]}")
        if word in (*_TAKING_A_FILE, *_TAKING_TEXT_OR_FILE, *_TAKING_A_VALUE):
            if not remaining:
                raise ConfigError(f"Pi's {word} needs a value. Add one.")
            value = remaining.pop(0)
            if word in _TAKING_A_FILE or (word in _TAKING_TEXT_OR_FILE and is_file(value)):
                value = file(value)
            elif word == "--session-dir":
                value = str(command.cwd / value)
            elif word == "--mode":
                if value not in ("text", "json", "rpc"):
                    raise ConfigError(f"Pi has no mode {quoted(value)}. Write text, json or rpc.")
                mode = value
            parsed.arguments += [word, value]
            continue
        printing |= word in ("--print", "-p")
        if not word.startswith("-") or word.startswith("---"):
            add_input(word)
        else:
            parsed.arguments.append(word)
    parsed.mode = "rpc" if mode == "rpc" else "print" if printing or mode == "json" else "interactive"
    return parsed
