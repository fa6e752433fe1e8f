"""An upstream on HTTP, in this process. A test scripts its responses, and reads the requests that it has had."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}
DONE = {"content": [{"type": "text", "text": "Done."}]}


class Request(NamedTuple):
    method: str
    """MCP's, or else HTTP's."""
    id: object
    params: dict
    headers: object

    def answer(self, status=200, headers=(), **fields):
        return status, JSON | dict(headers), json.dumps({"jsonrpc": "2.0", "id": self.id} | fields)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        request = Request(message.get("method", self.command), message.get("id"), message.get("params"), self.headers)
        self.server.requests.append(request)
        status, headers, body = self.server.script(request) or self.server.as_usual(request)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.requests = []
        self.tools = [{"name": "act", "inputSchema": {"type": "object", "properties": {"value": {}}}}]
        self.session = "first"
        self.script = lambda request: None
        """Gives a status, headers and a body, or None for the usual response."""

    def on_call(self, respond):
        self.script = lambda request: respond(request) if request.method == "tools/call" else None

    def had(self, method="tools/call"):
        return [request for request in self.requests if request.method == method]

    def as_usual(self, request):
        if request.method == "initialize":
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            return request.answer(headers={"mcp-session-id": self.session}, result=hello)
        if request.id is None:
            return 405 if request.method == "GET" else 202, {}, ""
        return request.answer(result={"tools": self.tools} if request.method == "tools/list" else DONE)


@contextmanager
def scripted_server():
    with Scripted() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
