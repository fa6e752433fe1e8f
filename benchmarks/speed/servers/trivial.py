"""An MCP server on stdio that does next to nothing, and needs no library. Usage: trivial.py [EXTRA_TOOLS]"""

import json
import sys

SCHEMA = {"type": "object", "properties": {"path": {}, "value": {}}}
NAMES = ["read", "write", "big", "search", "fetch", *(f"tool_{n}" for n in range(int((sys.argv[1:] or [0])[0])))]
TOOLS = [
    {
        "name": name,
        "description": "Does nothing.",
        "inputSchema": SCHEMA,
        "annotations": {"readOnlyHint": name != "write"},
    }
    for name in NAMES
]


def result_of(method, params):
    if method == "initialize":
        info = {"name": "trivial", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS}
    if method != "tools/call":
        return None
    value = params["arguments"].get("value")
    result = {"content": [{"type": "text", "text": "x" * value if params["name"] == "big" else "done"}]}
    return result | {"structuredContent": {"ids": value}} if params["name"] == "search" else result


for line in sys.stdin.buffer:
    if "id" in (message := json.loads(line)):
        result = result_of(message["method"], message.get("params"))
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | answer) + "\n")
        sys.stdout.flush()
