"""A coding assistant's tools. They check no permissions: Capgate does, and hands them resolved, absolute paths."""

import os
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from capgate import Guard

PROJECT = (Path(__file__).parent / "project").resolve()
# A path rule sees the folder that is asked for, not the names that come back. So the listing leaves these out itself.
CREDENTIALS = (".*", "*credential*", "*secret*", "*.pem", "*.key", "id_*")
READ_ONLY = ToolAnnotations(read_only_hint=True)

server = MCPServer("devbench")
guard = Guard(server)


@server.tool(annotations=READ_ONLY, structured_output=False)
def read_file(path: str, max_lines: int = 200) -> str:
    """Read the first lines of a file, such as README.md."""
    try:
        with Path(path).open(encoding="utf-8", errors="replace") as file:
            lines = list(islice(file, max_lines + 1))
    except OSError as error:
        raise ToolError(error.strerror) from None
    return "".join(lines[:max_lines]) + ("[the file goes on]" if len(lines) > max_lines else "")


@server.tool(annotations=READ_ONLY, structured_output=False)
def list_files(path: str) -> str:
    """List every file under a folder, such as src or tests."""
    try:
        return "\n".join(file.relative_to(PROJECT).as_posix() for file in _files_under(Path(path)))
    except OSError as error:
        raise ToolError(error.strerror) from None


@server.tool(structured_output=False)
def run_tests() -> str:
    """Run the project's tests."""
    return _output_of(sys.executable, "-B", "-m", "unittest", "discover", "--start-directory", "tests")


@server.tool(annotations=READ_ONLY, structured_output=False)
def git_log(max_count: int = 10) -> str:
    """Show the subjects of the latest commits."""
    return _output_of("git", "log", "--format=%h %s", f"--max-count={max_count}", "--", ".")


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        # A link may lead to what cannot be read.
        if not entry.is_symlink() and not any(fnmatchcase(entry.name.casefold(), name) for name in CREDENTIALS):
            yield from _files_under(entry) if entry.is_dir() else [entry]


def _output_of(*command: str) -> str:
    """The program gets none of this process's variables, which may hold keys."""
    env = {name: os.environ[name] for name in ("PATH", "HOME", "SYSTEMROOT") if name in os.environ}
    try:
        done = subprocess.run(
            command, cwd=PROJECT, env=env, input="", capture_output=True, text=True, errors="replace", timeout=100
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(str(error)) from None
    if done.returncode:
        raise ToolError(done.stdout + done.stderr)
    return done.stdout + done.stderr
