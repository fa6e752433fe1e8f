"""`capgate serve tools` and an upstream on HTTP, as real processes."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.cli import CAPGATE
from tests.support.programs import node_package
from tests.support.waiting import eventually
from tool_server.tasks import Tasks

ACCEPT = {"accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
UPSTREAM_KEY = {"Authorization": "Bearer the-upstream-key"}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def http_client(**options):
    limits = httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(**{"trust_env": False, "timeout": 120, "limits": limits, "verify": False} | options)


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    log: Path
    http: httpx2.AsyncClient

    async def post(self, token, message, **headers):
        bearer = {"authorization": f"Bearer {token}"} if token else {}
        headers = ACCEPT | bearer | {name.replace("_", "-"): value for name, value in headers.items()}
        body = {"content" if isinstance(message, bytes) else "json": message}
        return await self.http.post(self.url, headers={"content-type": "application/json"} | headers, **body)

    async def handshake(self, token):
        """The new MCP session's id."""
        return (await self.post(token, rpc("initialize", **HELLO))).headers["mcp-session-id"]

    async def probe(self, path):
        return (await self.http.get(self.url.replace("/mcp", path))).status_code

    @asynccontextmanager
    async def client(self, token, mode="legacy", **options):
        async with (
            http_client(headers={"authorization": f"Bearer {token}"}) as http,
            Client(streamable_http_client(self.url, http_client=http), mode=mode, **options) as client,
        ):
            yield client

    async def run_conformance_suite(self, token, relay_socket, *options):
        """What it prints. The suite sends no Authorization header, so a relay on this socket adds one."""
        suite = node_package("@modelcontextprotocol/conformance") / "dist" / "index.js"
        header = f"Authorization: Bearer {token}\r\n".encode()

        async def copy(reader, writer):
            with suppress(ConnectionError), closing(writer):
                while data := await reader.read(2**16):
                    writer.write(re.sub(rb"(?<= /mcp HTTP/1\.1\r\n)", header, data))

        async def connect(client_reader, client_writer):
            reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(self.url).port)
            copying.start(copy(client_reader, writer))
            copying.start(copy(reader, client_writer))

        copying, relay = Tasks(), await asyncio.start_server(connect, sock=relay_socket)
        arguments = [suite, "server", "--url", f"http://127.0.0.1:{relay_socket.getsockname()[1]}/mcp", *options]
        run = await asyncio.create_subprocess_exec("node", *arguments, stdout=-1, stderr=-2, cwd=self.log.parent)
        printed = (await run.communicate())[0].decode()
        relay.close()
        await copying.close()
        return printed


@asynccontextmanager
async def serve_tools(folder, port=0, **client_options):
    log = folder / f"serve{port or ''}.log"
    with log.open("w") as output:
        command = [*CAPGATE, "serve", "tools", "--listen", f"127.0.0.1:{port}"]
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def url():
        assert process.poll() is None, log.read_text()
        return re.search(r"https?://127.0.0.1:\d+/mcp", log.read_text())

    try:
        async with http_client(**client_options) as http:
            yield Served(process, (await eventually(url))[0], log, http)
        process.terminate()
        await eventually(lambda: process.poll() is not None)
        assert process.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()


@asynccontextmanager
async def http_upstream(port):
    process = subprocess.Popen([sys.executable, "-Wignore", Path(__file__).with_name("sdk_server.py"), str(port)])

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
