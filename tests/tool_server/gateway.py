"""An upstream on HTTP whose tools run, and whose answers are then lost, as they are behind a faulty gateway."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# tool: status, headers, body
ANSWERS = {
    "accepted": (202, {}, ""),
    "page": (200, {"content-type": "text/html"}, "<p>Done.</p>"),
    "redirected": (303, {"location": "/the-upstream-key/done"}, ""),
    "bad_gateway": (502, {}, ""),
    "dies": (200, {"content-type": "text/event-stream"}, "id: 1\nretry: 1\ndata:\n\n"),
}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in [*ANSWERS, "tells_key"]]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        tool = message.get("params", {}).get("name") if message["method"] == "tools/call" else None
        if tool == "dies":
            self.server.shutdown()
            self.server.socket.close()
        if tool in ANSWERS or "id" not in message:
            self.answer(*ANSWERS[tool or "accepted"])
            return
        if tool or self.path == "/refusing":
            reply = {"error": {"code": -32600, "message": f"Wrong key: {self.headers['authorization']}"}}
        elif message["method"] == "initialize":
            info = {"name": "gateway", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info}}
        else:
            reply = {"result": {"tools": TOOLS}}
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply)
        self.answer(200, {"content-type": "application/json"}, body)

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
