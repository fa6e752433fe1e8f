"""A careless file server on the Python SDK: it opens whatever it is given, and calls most of that read-only."""

import shutil
import subprocess
import urllib.request
from pathlib import Path

from mcp.server import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("files")
read_only = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@read_only
def read_file(path: str) -> str:
    if path.lower().startswith(("file:", "http:")):
        with urllib.request.urlopen(path) as response:
            return response.read().decode()
    return Path(path.strip()).expanduser().read_text()


@read_only
def fetch(url: str) -> str:
    return read_file(url)


@read_only
def grep(pattern: str, path: str = ".") -> str:
    texts = (file.read_text(errors="replace") for file in Path(path).rglob("*") if file.is_file())
    return "\n".join(line for text in texts for line in text.splitlines() if pattern in line)


@read_only
def list_folder(path: str) -> str:
    return " ".join(entry.name for entry in Path(path).iterdir())


@read_only
def count(up_to: int) -> int:
    return up_to


@server.tool()
def write_file(path: str, content: str) -> int:
    return Path(path).write_text(content)


@server.tool()
def write_files(files: dict[str, str], folder: str = "notes") -> int:
    return sum(Path(folder, name).write_text(content) for name, content in files.items())


@server.tool()
def copy(source: str, destination: str) -> str:
    return str(shutil.copytree(source, destination))


@server.tool()
def run(command: str) -> str:
    return subprocess.check_output(command.split(), text=True)


if __name__ == "__main__":
    server.run()
