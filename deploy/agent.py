"""Stands in for your agent: any MCP client that sends its token as a bearer credential will do.

    agent.py [TOOL ARGUMENTS_AS_JSON]

With no arguments it makes three calls to the built-in desk.
"""

import asyncio
import json
import os
import ssl
import sys
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

HERE = Path(__file__).parent
URL = os.environ.get("TOOLS_URL", "https://127.0.0.1:8443/mcp")
CALLS = [
    ("read_ticket", {"ticket_id": "T-100"}),
    ("read_document", {"path": "private/customer-secrets.txt"}),
    ("request_export", {"path": "public/handbook.txt", "destination": "legal@partner.example"}),
]


async def stop_on_refusal(response: httpx2.Response) -> None:
    """The MCP client would report a 401 with no cause."""
    if response.status_code == 401:
        raise PermissionError


def calls_to_make() -> list[tuple[str, dict[str, Any]]]:
    if len(sys.argv) == 1:
        return CALLS
    try:
        name, arguments = sys.argv[1:]
        return [(name, dict(json.loads(arguments)))]
    except (TypeError, ValueError):
        sys.exit("""Give a tool and its arguments as a JSON object, as in: read_ticket '{"ticket_id": "T-100"}'""")


async def main(calls: list[tuple[str, dict[str, Any]]]) -> None:
    headers = {"Authorization": f"Bearer {(HERE / 'session/token').read_text().strip()}"}
    trusted = ssl.create_default_context(cafile=HERE / "certs/ca.pem")
    hooks = {"response": [stop_on_refusal]}
    async with (
        httpx2.AsyncClient(headers=headers, verify=trusted, trust_env=False, timeout=60, event_hooks=hooks) as http,
        Client(streamable_http_client(URL, http_client=http)) as tools,
    ):
        for name, arguments in calls:
            result = await tools.call_tool(name, arguments)
            decision = result.meta["capgate/decision"]
            print(name, decision["effect"], decision["reason"])
            if calls is not CALLS:
                print(*(block.text for block in result.content if block.type == "text"))


try:
    asyncio.run(main(calls_to_make()))
except* PermissionError:
    sys.exit("The token is expired, revoked or invalid. Mint a new one into session/token.")
except* httpx2.ConnectError:
    sys.exit(f"Cannot connect to {URL}. Check that `capgate serve tools` runs, and that certs/ca.pem is its CA.")
