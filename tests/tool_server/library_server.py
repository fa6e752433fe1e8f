"""An MCP server on stdio that offers whatever NAME.json holds, and reads any file that a URI names."""

import json
import sys
import time
from pathlib import Path
from urllib.parse import unquote

NAME = sys.argv[1]
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


def answer(method, params):
    offer = json.loads(Path(f"{NAME}.json").read_text())
    if method == "initialize":
        while Path(f"{NAME}.stalls").exists():
            time.sleep(0.02)
        capabilities = {kind: {} for kind in ("tools", "prompts", "resources") if kind in offer}
        hello = {"protocolVersion": "2025-11-25", "serverInfo": {"name": NAME, "version": "1"}}
        return {"result": hello | {"capabilities": capabilities, "instructions": offer.get("instructions", "")}}
    if (key := LISTS.get(method)) in offer:
        return {"result": {key: offer[key]}}
    said = {"type": "text", "text": f"{NAME}: {json.dumps(params.get('arguments'))}"}
    if method == "tools/call":
        return {"result": {"content": [said]}}
    if method == "prompts/get":
        return {"result": {"messages": [{"role": "user", "content": said}]}}
    if method != "resources/read":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if (uri := params["uri"]).endswith("missing"):
        return {"error": {"code": -32002, "message": "No such page."}}
    text = Path(unquote(uri.removeprefix("file://"))).read_text() if uri.startswith("file:") else f"{NAME}: {uri}"
    return {"result": {"contents": [{"uri": uri, "text": text}]}}


for line in sys.stdin:
    with Path("received.jsonl").open("a") as log:
        log.write(line)
    if "id" in (message := json.loads(line)):
        reply = answer(message["method"], message.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)
