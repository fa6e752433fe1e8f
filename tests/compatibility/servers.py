"""The popular servers, each with a folder of its own and no address but the mock's."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import node_package, peer_environment, program

_PAGE = b"<title>Sample</title><label>sample <input id=field></label><select id=choice><option>sample</select>"
_GIT = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Test", "EMAIL": "test@example.test", "DATE": "2024-02-29T12:00:00 +0000"}.items()
}


class Server(NamedTuple):
    package: str
    version: str
    entry: dict
    """As a client's file has it."""
    known: dict
    """By name, the arguments that must mean something. A tool's name holds those that are for it alone."""


class _Mock(BaseHTTPRequestHandler):
    """Serves one page. It answers any other request with that request, so a result shows what the server sent."""

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        echo = json.dumps({"method": self.command, "path": self.path, "body": sent}).encode()
        kind, body = ("text/html", _PAGE) if self.path.endswith("/page") else ("application/json", echo)
        self.send_response_only(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextmanager
def running_mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mock) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fresh_servers(folder, mock):
    """Puts `folder` into the same state each time."""
    shutil.rmtree(folder, ignore_errors=True)
    python = peer_environment("popular-servers")
    # With Node on its PATH, the fetch server would install npm packages.
    path = folder / "bin"
    path.mkdir(parents=True)
    (path / "git").symlink_to(program("git"))

    def server(name, package, version, command, env, known):
        (home := folder / name).mkdir()
        (home / "note.txt").write_text("sample\n")
        env = {"HOME": str(home), "PATH": str(path)} | env
        entry = {"command": command[0], "args": [*map(str, command[1:])], "env": env, "cwd": str(home)}
        return name, Server(package, version, entry, {"url": f"{mock}/echo"} | known)

    def from_npm(name, package, arguments=(), env=None, **known):
        manifest = json.loads((node_package(package) / "package.json").read_text())
        script = node_package(package) / next(iter(manifest["bin"].values()))
        return server(name, package, manifest["version"], [program("node"), script, *arguments], env or {}, known)

    def from_pypi(name, arguments=(), env=None, **known):
        [record] = python.parent.glob(f"lib/*/site-packages/mcp_server_{name}-*.dist-info")
        package, version = f"mcp-server-{name}", record.stem.partition("-")[2]
        return server(name, package, version, [str(python / package), *arguments], env or {}, known)

    files, repository = folder / "filesystem", folder / "git"
    note, zone = str(files / "note.txt"), "Asia/Tokyo"
    of_folders = ("list_directory", "list_directory_with_sizes", "directory_tree", "search_files")
    browser = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program("chromium")]
    servers = dict(
        [
            from_npm("notion", "@notionhq/notion-mcp-server", env={"BASE_URL": mock, "NOTION_TOKEN": "sample"}),
            from_npm(
                "playwright",
                "@playwright/mcp",
                [*browser, "--proxy-server", mock, "--timeout-settle", "0", "--timeout-action", "50000"],
                {"PATH": os.defpath},
                url=f"{mock}/page",
                target="#field",
                startTarget="#field",
                endTarget="#choice",
                function="() => document.title",
                code="async (page) => page.title()",
                key="a",
                width=800,
                height=600,
                filename=str(folder / "playwright/saved.png"),
                paths=[str(folder / "playwright/note.txt")],
                browser_select_option={"target": "#choice"},
                browser_wait_for={"textGone": "gone"},
            ),
            from_npm("memory", "@modelcontextprotocol/server-memory", env={"MEMORY_FILE_PATH": str(folder / "graph")}),
            from_npm("thinking", "@modelcontextprotocol/server-sequential-thinking"),
            from_npm(
                "filesystem",
                "@modelcontextprotocol/server-filesystem",
                [files],
                path=note,
                paths=[note],
                source=note,
                destination=str(files / "moved.txt"),
                create_directory={"path": str(files / "new")},
                get_file_info={"path": str(files / "moved.txt")},
                **{tool: {"path": str(files)} for tool in of_folders},
            ),
            from_npm(
                "everything",
                "@modelcontextprotocol/server-everything",
                env={"GZIP_ALLOWED_DOMAINS": "127.0.0.1"},
                duration=0.1,
                department="Engineering",
                resourceType="Text",
                resourceId=1,
            ),
            from_pypi("fetch", ["--allow-private-ips"], max_length=500),
            from_pypi(
                "sqlite",
                ["--db-path", folder / "sqlite/data.db"],
                query="SELECT 1 AS one",
                write_query={"query": "INSERT INTO sample VALUES (1)"},
                create_table={"query": "CREATE TABLE sample (id INTEGER)"},
            ),
            from_pypi("time", timezone=zone, source_timezone="UTC", target_timezone=zone, time="12:00"),
            from_pypi(
                "git",
                ["--repository", repository],
                _GIT,
                repo_path=str(repository),
                files=["note.txt"],
                target="main",
                revision="main",
                base_branch="main",
                branch_type="local",
            ),
        ]
    )
    for arguments in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Start"]):
        subprocess.run(["git", *arguments], cwd=repository, env=servers["git"].entry["env"], check=True)
    Path(repository, "note.txt").write_text("changed\n")
    return servers
