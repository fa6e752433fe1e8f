"""Finding a program that a server's settings name, and making its environment."""

import os
import shutil

from authz.config.file import Config
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from tool_server.hooks import Command
from tool_server.settings import ServerSettings
from tool_server.upstream.errors import ProgramNotFound

_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
)


def command_of(config: Config, settings: ServerSettings) -> Command:
    """The server's `command`, or else its `credentials` helper."""
    key, written = ("command", settings.command) if settings.command else ("credentials", settings.credentials or [])
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {name: config.expand(value) for name, value in settings.env.items()}
    program, *arguments = map(config.expand, written)
    folder = config.resolve(config.expand(settings.cwd or "."))
    if not folder.is_dir():
        raise ConfigError(f"Its `cwd`, {quoted(settings.cwd)}, is not a folder. Make it, or mend the path.")
    is_path = "/" in program or os.sep in program
    found = shutil.which(folder / os.path.expanduser(program) if is_path else program, path=env.get("PATH"))  # noqa: PTH111
    if found is None:
        raise ProgramNotFound(
            f"{quoted(written[0])} is not a program that can be run here. Install it, put it on Capgate's PATH, "
            f"or give its full path; each argument is an item of its own in `{key}`."
        )
    return Command([os.path.abspath(found), *arguments], env, folder)  # noqa: PTH100 - keeps a venv's link
