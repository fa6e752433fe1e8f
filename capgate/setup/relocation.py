"""Starting a server in a folder of its own, while its relative paths go on meaning the same files."""

import os
import re
from pathlib import Path

WORK_FOLDER = "capgate-work"

_OPTION = re.compile(r"(--?[A-Za-z][\w-]*=)?(.*)", re.DOTALL)
_EXPLICIT = re.compile(r"\.\.?([/\\]|$)")
_RUNNERS = {"npx", "bunx", "uvx", "uv", "npm", "pnpm", "yarn", "bun", "deno", "pipx", "docker", "podman", "go", "cargo"}
_BEFORE_A_NAME = {"run", "exec", "dlx", "-y", "--yes"}


def anchored_word(words: list[str], index: int, origin: Path) -> str:
    """That word of a command, made absolute if it is a path that starts in `origin`."""
    word, previous = words[index], words[index - 1] if index else ""
    # A program, a module, a package or a subcommand may share its name with a folder.
    follows_runner = Path(previous).stem in _RUNNERS or previous in _BEFORE_A_NAME
    if index == 0 or previous == "-m" or (follows_runner and "." not in word):
        is_path = _EXPLICIT.match(word) or (index == 0 and ("/" in word or os.sep in word))
        return _anchored(word, origin) if is_path else word
    option, value = found.groups("") if (found := _OPTION.fullmatch(word)) else ("", word)
    return option + _anchored(value, origin)


def anchored_value(value: str, origin: Path) -> str:
    """Like `anchored_word`, for a variable. There a plain word such as `test` is taken as a setting."""
    return _anchored(value, origin) if re.search(r"[./\\]", value) else value


def _anchored(text: str, origin: Path) -> str:
    if not text or text.startswith(("~", "$", "-")) or os.path.isabs(text):  # noqa: PTH117
        return text
    first = re.split(r"[/\\]", text)[0]
    if first and (_EXPLICIT.match(text) or os.path.lexists(origin / first)):
        return str(origin / text)
    return text
