"""An MCP server on stdio that misbehaves on request. It starts in milliseconds, and logs what it reads."""

import json
import os
import sys
import threading
import time
from pathlib import Path

WRITING = threading.Lock()
ANYTHING = {"type": "object", "properties": {"value": {}, "path": {}, "files": {}, "repo": {}}}
NAMES = ["echo", "look", "reply", "fail", "garble", "big", "env", "until", "crash", "freeze", "announce", "ask"]


def tools():
    listed = {name: {"name": name, "description": f"Does {name}.", "inputSchema": ANYTHING} for name in NAMES}
    listed["look"]["annotations"] = {"readOnlyHint": True}
    if Path("tools.json").exists():
        for name, fields in json.loads(Path("tools.json").read_text()).items():
            listed[name] = fields and listed.get(name, {"name": name, "inputSchema": ANYTHING}) | fields
    return [tool for tool in listed.values() if tool]


def write(line):
    with WRITING:
        print(line, flush=True)


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def call(id, name, arguments, meta):
    value, said = arguments.get("value"), json.dumps(arguments)
    if name == "reply":
        return send(id=id, result=value)
    if name == "raw":  # Writes the bytes of a file, with ID in place of this request's id.
        with WRITING:
            return os.write(1, Path(value).read_bytes().replace(b"ID", str(id).encode()))
    if name == "fail":
        return send(id=id, error={"code": -32602, "message": "No such invoice."})
    if name == "garble":
        return write(f'{{"jsonrpc": "2.0", "id": {id}, "result": {{"content": [')
    if name == "big":
        said = "x" * value
    elif name == "env":
        said = json.dumps(dict(os.environ, PID=os.getpid(), CWD=str(Path.cwd())))
    elif name == "announce":
        send(method="notifications/tools/list_changed")
    elif name == "ask":
        send(id="asked", method=value, params={})
    elif name in ("until", "look") and value:
        if "progressToken" in meta:
            progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 2, "message": "half"}
            send(method="notifications/progress", params=progress)
        while not Path(value).exists():
            time.sleep(0.01)
    return send(id=id, result={"content": [{"type": "text", "text": said}]})


def main():
    print("stub is up", os.environ.get("STUB_KEY", ""), file=sys.stderr, flush=True)
    write("a banner that is not JSON")
    if Path("refuse-to-start").exists():
        sys.exit("cannot reach the database")
    for line in sys.stdin:
        with Path("received.jsonl").open("a") as log:
            log.write(line)
        message = json.loads(line)
        method, params = message.get("method"), message.get("params", {})
        if method == "initialize":
            info = {"name": "stub", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
            send(id=message["id"], result=hello)
        elif method == "tools/list" and Path("pages.json").exists():
            send(id=message["id"], **json.loads(Path("pages.json").read_text())[params.get("cursor", "first")])
        elif method == "tools/list":
            page = {"tools": tools()[5:]} if params.get("cursor") else {"tools": tools()[:5], "nextCursor": "more"}
            send(id=message["id"], result=page)
        elif method == "tools/call":
            if params["name"] == "crash":
                os._exit(3)
            if params["name"] == "freeze":
                time.sleep(600)
            arguments = (message["id"], params["name"], params["arguments"], params.get("_meta", {}))
            threading.Thread(target=call, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main()
