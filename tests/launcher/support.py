"""A small policy on the desk, and hosts that share one authz."""

import asyncio
import json
import sqlite3
import sys
import textwrap
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import capgate
from authz.client import Connection
from authz.client.wire import plain
from authz.config.file import Config
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_id
from launcher.inspection import verdict_on
from launcher.keyring import KeyRing, list_keys
from tests.support import cli

SERVERS = """\
version: 1
servers:
  desk: {builtin: desk}
"""
PROFILES = """\
profiles:
  support:
    tools:
      desk/read_document: {args: {path: {path: ["public/**", "drafts/**"]}}}
      desk/read_ticket: {args: {ticket_id: ticket}}
      desk/add_ticket_note: {args: {ticket_id: ticket, note: any}}
      desk/request_export: {approval: {deferred: true}}
  reader:
    budget: {calls: 2}
    tools:
      desk/read_document: {}
      desk/edit_draft: {}
  brief: {ttl: 10s, tools: {desk/read_document: {}}}
  hour: {budget: {duration: 1h}, tools: {desk/read_document: {}}}
  second: {budget: {duration: 1s}, tools: {desk/read_document: {}}}
  chat:
    budget: {turns: 2, calls_per_turn: 1, model_requests_per_turn: 1}
    tools:
      desk/read_document: {args: {path: chosen}}
  metered: {budget: {model_requests: 1}, tools: {desk/read_document: {}}}
  boxed: {sandbox: true, tools: {desk/read_document: {}}}
  personal:
    tools:
      desk/read_document: {args: {path: {one_of: ["{context.document}"]}}}
"""
HANDBOOK = {"path": "public/handbook.txt"}

# An agent in a few lines: `call` and `tools` speak MCP through `capgate connect`.
AGENT_PRELUDE = """\
import json, os, pathlib, subprocess, sys, time
relay = subprocess.Popen(["capgate", "connect"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
def ask(method, params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=relay.stdin, flush=True)
    return json.loads(relay.stdout.readline())["result"]
ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}})
print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=relay.stdin, flush=True)
def call(name, **arguments):
    return ask("tools/call", {"name": name, "arguments": arguments})
def tools():
    return ask("tools/list", {})["tools"]
"""


def python(script):
    return [sys.executable, "-c", textwrap.dedent(script)]


def agent(script):
    return python(AGENT_PRELUDE + textwrap.dedent(script))


@dataclass
class Host:
    """A machine with a config, an issuer and a desk of its own, on a shared authz."""

    folder: Path
    issuer: str
    connection: Connection

    @classmethod
    def create(cls, folder, connection, issuer=None, **signer):
        host = cls(folder, issuer or new_id("host", 4), connection)
        folder.mkdir(exist_ok=True)
        settings = {"authz": {"address": connection.endpoint.addresses[0]}, "signer": {"issuer": host.issuer, **signer}}
        host.config.write_text(SERVERS + "".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items()))
        return host

    @property
    def config(self):
        return self.folder / "capgate.yaml"

    @property
    def key_folder(self):
        return self.folder / ".capgate" / "keys"

    def ring(self):
        return KeyRing(Config(self.config), self.connection)

    @asynccontextmanager
    async def session(self, profile="support", principal="alice", **grant):
        async with capgate.session(config=self.config, profile=profile, principal=principal, **grant) as session:
            yield session

    async def cli(self, *arguments, **options):
        return await asyncio.to_thread(cli.capgate, self.folder, *arguments, **options)

    async def cli_json(self, *arguments, **options):
        return json.loads((await self.cli(*arguments, "--json", **options)).stdout)

    async def key_states(self):
        return {key.kid: plain(key)["state"] for key in await list_keys(self.connection, self.issuer)}

    async def verdict(self, token):
        return (await verdict_on(self.connection, token)).reason

    async def record(self, session):
        return plain((await self.connection.operator.GetSession(pb.GetSessionRequest(session=session))).session)

    async def revoke(self, target, value, **fields):
        return await self.connection.operator.Revoke(pb.RevokeRequest(target=target, value=value, **fields))

    def desk_contents(self):
        with closing(sqlite3.connect(self.folder / ".capgate" / "desk.db")) as desk:
            return list(desk.iterdump())
