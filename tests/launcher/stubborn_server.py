"""An MCP server that outlives its input and ignores SIGTERM, as some real ones do once they are busy."""

import json
import signal
import sys
import time

RESULTS = {
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "working"}]},
}

busy = False
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        info = {"name": "stubborn", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] in RESULTS:
        answer = {"result": RESULTS[request["method"]]}
    else:
        answer = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] == "tools/call":
        busy = True
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
if busy:
    time.sleep(300)
