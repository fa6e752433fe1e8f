"""`serve tools` on the built-in desk, in front of one `serve authz`, and a real MCP client."""

import sqlite3
from contextlib import asynccontextmanager, closing

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.faults.cluster import running_cluster
from tests.support.waiting import eventually
from tool_server.desk.definitions import DEFINITIONS

CONFIG = """\
version: 1
authz: {address: "unix:0.sock", timeout: 1m}
servers:
  desk: {builtin: desk, database: desk.db}
profiles:
  support:
    tools:
      desk/add_ticket_note: {}
      desk/request_export:
        approval: {deferred: true}
"""


async def call_tool(url, token, name, arguments, verify=False, **options):
    """The result in wire form."""
    async with (
        httpx2.AsyncClient(
            headers={"authorization": f"Bearer {token}"}, verify=verify, trust_env=False, timeout=120
        ) as http,
        Client(streamable_http_client(url, http_client=http), cache=None) as client,
    ):
        return (await client.call_tool(name, arguments, **options)).model_dump(by_alias=True)


def decision_of(result):
    return result["_meta"]["capgate/decision"]


def desk_rows(folder, query):
    with closing(sqlite3.connect(folder / "desk.db", timeout=60)) as database:
        return database.execute(query).fetchall()


@asynccontextmanager
async def running_desk(plant_in_authz=None, plant_in_tool_server=None, config=CONFIG):
    """The cluster, with its tool server as `tools`."""
    async with running_cluster(plant=plant_in_authz, config=config, pins={"desk": DEFINITIONS}) as cluster:
        cluster.tools = cluster.add("tools", "serve", "tools", "--listen", "127.0.0.1:0", plant=plant_in_tool_server)
        await cluster.tools.start()
        await eventually((cluster.folder / "desk.db").exists)
        yield cluster
