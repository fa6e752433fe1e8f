"""Stands in for your agent: any MCP client that sends its token as a bearer credential will do."""

import asyncio
import os
import ssl
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

CALLS = [
    ("read_ticket", {"ticket_id": "T-100"}),
    ("read_document", {"path": "private/customer-secrets.txt"}),
    ("request_export", {"path": "public/handbook.txt", "destination": "legal@partner.example"}),
]


async def main() -> None:
    headers = {"Authorization": f"Bearer {Path('session/token').read_text().strip()}"}
    trusted = ssl.create_default_context(cafile="certs/ca.pem")
    async with (
        httpx2.AsyncClient(headers=headers, verify=trusted, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(os.environ["TOOLS_URL"], http_client=http)) as tools,
    ):
        for name, arguments in CALLS:
            decision = (await tools.call_tool(name, arguments)).meta["capgate/decision"]
            print(name, decision["effect"], decision["reason"])


asyncio.run(main())
