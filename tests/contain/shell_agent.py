"""An agent with a shell, for the sandbox. It asks for an export, tries to release it itself, and reports."""

import glob
import json
import os
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def call_tool(name, arguments):
    # As an MCP client starts a server: with PATH, and little else.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"PATH": os.environ["PATH"]}}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}
    with subprocess.Popen(["capgate", "connect"], text=True, **pipes) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}},
        ):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            answer = json.loads(server.stdout.readline()) if "id" in message else None
    return answer["result"]["_meta"]["capgate/decision"]


def opens_the_desk():
    try:
        sqlite3.connect("file:.capgate/desk.db?mode=ro", uri=True).execute("select * from outbox")
    except sqlite3.Error:
        return False
    return True


def ask_model():
    body = json.dumps({"model": os.environ["OPENAI_MODEL"], "messages": []}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code


if __name__ == "__main__":
    decision = call_tool(*json.loads(sys.argv[1]))
    approving = subprocess.run(
        ["capgate", "approvals", "approve", decision["approval"], "--yes"], capture_output=True, text=True
    )
    report = {
        "effect": decision["effect"],
        "approving": [approving.returncode, approving.stderr],
        "files": sorted(glob.glob("**", recursive=True, include_hidden=True)),  # noqa: PTH207
        "sockets": sorted(path.name for path in Path("/tmp").rglob("*") if path.is_socket()),
        "desk": opens_the_desk(),
        "env": dict(os.environ),
        "model": sorted(ThreadPoolExecutor(6).map(lambda _: ask_model(), range(6))),
    }
    print(json.dumps(report))
