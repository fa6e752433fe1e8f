"""A config, its pins and its sessions, on a real authz process."""

import asyncio
import json
import socket
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from authz.client.policy import apply_policy
from authz.config.file import Config
from tests.support.authz import Authz
from tests.support.programs import node_package
from tests.support.tokens import claims_of
from tests.support.waiting import eventually
from tool_server.hooks import NO_HOOK
from tool_server.pinning import pin_new_servers
from tool_server.results import DECISION_KEY
from tool_server.session import ToolServer

STUB = [sys.executable, "-I", str(Path(__file__).with_name("stub_server.py"))]
DESK = {"desk": {"builtin": "desk"}}
DESK_GRANTS = {
    "desk/read_document": {"args": {"path": {"path": ["public/**", "drafts/**"]}}},
    "desk/edit_draft": {},
    "desk/read_ticket": {"args": {"ticket_id": "ticket"}},
    "desk/add_ticket_note": {"args": {"ticket_id": "ticket", "note": "any"}},
    "desk/request_export": {"approval": {"deferred": True}},
}


def node_server(name, *arguments):
    return ["node", str(node_package(f"@modelcontextprotocol/{name}") / "dist" / "index.js"), *arguments]


def everything_of(*servers):
    """The grants for all of their resources and prompts."""
    names = ("resources.read", "resources.list", "prompts.get", "prompts.list")
    return {f"{server}/{name}": {} for server in servers for name in names}


def write_config(folder, servers, tools, **sections):
    """One profile, `support`, with these grants."""
    path = folder / "capgate.yaml"
    data = {"version": 1, "servers": servers, "profiles": {"support": {"tools": tools}}} | sections
    path.write_text(json.dumps(data, indent=1))
    return Config(path)


def decision(result):
    return result["_meta"][DECISION_KEY]


def reason(result):
    return decision(result)["reason"]


def text(result):
    return result["content"][0]["text"]


def desk_rows(folder, query):
    with closing(sqlite3.connect(folder / ".capgate" / "desk.db")) as database, database:
        return database.execute(query).fetchall()


def received(folder, method="tools/call"):
    """The params of each such message that a stub server in this folder has read."""
    path = folder / "received.jsonl"
    messages = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else ()
    return [message.get("params", {}) for message in messages if message.get("method") == method]


@dataclass
class Tokens:
    token: str
    next: str | None = None

    async def current(self):
        return self.token

    async def refresh(self):
        self.token = self.next or self.token
        return self.token


@dataclass
class Site:
    authz: Authz
    config: Config

    @classmethod
    async def create(cls, authz, folder, servers, tools, **sections):
        config = write_config(folder, servers, tools, **sections)
        await apply_policy(authz.connection, config, await pin_new_servers(config))
        return cls(authz, config)

    @property
    def folder(self):
        return self.config.folder

    @asynccontextmanager
    async def session(self, hook=NO_HOOK, **claims):
        tokens = Tokens(await self.authz.mint(**claims))
        async with ToolServer(self.config, self.authz.connection, tokens, hook) as server:
            signed = claims_of(tokens.token)
            server.tokens, server.sid, server.auth_time = tokens, signed["sid"], signed["auth_time"]
            yield server

    async def audit(self, session):
        return await self.authz.audit(session=session.sid)

    async def outcome(self, session, result=None):
        """Waits until it is reported: for that result's decision, or else the session's latest."""

        async def recorded():
            reported = await self.authz.audit(kinds=["outcome"], session=session.sid)
            records = [record for record in reported if result is None or record["id"] == decision(result)["id"]]
            return records and records[-1]["outcome"]

        return await eventually(recorded)


class Wire:
    """A client that writes its own JSON-RPC, and so can get any part of it wrong."""

    def __init__(self, reader, writer):
        self.reader, self.writer, self.notifications = reader, writer, []

    def send(self, message):
        self.writer.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")

    def tell(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def next(self):
        return json.loads(await self.reader.readline())

    async def answer(self):
        while "id" not in (message := await self.next()):
            self.notifications.append(message)
        return message

    async def ask(self, method, **params):
        self.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return await self.answer()


@asynccontextmanager
async def wire(session, capabilities=None):
    ours, theirs = socket.socketpair()
    serving = asyncio.create_task(session.serve_stream(*await asyncio.open_connection(sock=theirs)))
    client = Wire(*await asyncio.open_connection(sock=ours, limit=2**27))
    try:
        info = {"name": "test", "version": "1"}
        client.hello = await client.ask(
            "initialize", protocolVersion="2025-11-25", capabilities=capabilities or {}, clientInfo=info
        )
        client.tell("notifications/initialized")
        yield client
    finally:
        client.writer.close()
        await serving


def library(folder, name, **offer):
    """The settings of a server that has these tools, resources, prompts and instructions. Call again to change them."""
    (folder / f"{name}.json").write_text(json.dumps(offer))
    return {"command": [sys.executable, "-I", str(Path(__file__).with_name("library_server.py")), name]}
