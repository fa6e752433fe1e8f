"""A server on the Python SDK whose types convert what is sent. Each tool writes down what it got.

With a port it serves Streamable HTTP, and without one stdio.
"""

import json
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from mcp.server import MCPServer
from pydantic import BaseModel, Field, HttpUrl, StringConstraints

server = MCPServer("converting")
IN_ORDER = Field(union_mode="left_to_right")
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True)]


class Options(BaseModel):
    force: bool = False


class Channel(BaseModel):
    channel: str


class Email(BaseModel):
    email: str


class Push(BaseModel):
    branch: str = "main"


def got(value):
    with Path(__file__).with_name("got.jsonl").open("a") as file:
        print(json.dumps(value, default=str), file=file)
    return "Done."


def tool(name, annotation):
    def run(value: annotation) -> str:
        return got(value.model_dump() if isinstance(value, BaseModel) else value)

    server.add_tool(run, name=name)


tool("branches", str | list[str])
tool("anything", Any)
tool("options", Options | str)
tool("maybe", str | list[str] | None)
tool("content", str)
tool("optional_content", str | None)
tool("nested", dict[str, Any])
tool("port", Annotated[int | str, IN_ORDER])
tool("guarded_port", Annotated[int | str, IN_ORDER])
tool("forbidden_port", Annotated[int | str, IN_ORDER])
tool("short", Annotated[float | str, IN_ORDER])
tool("force", Annotated[bool | str, IN_ORDER])
tool("amount", Decimal)
tool("account", UUID)
tool("branch", Trimmed)
tool("command", Trimmed)
tool("key", Trimmed)
tool("delete", int)
tool("forbidden_id", UUID)
tool("moment", datetime)
tool("recipient", Channel | Email)
tool("push", Push)
tool("public_url", HttpUrl)
tool("other_url", HttpUrl)


@server.tool()
def search() -> dict[str, list[int]]:
    return {"ids": [7, 1234567890123456789]}


if __name__ == "__main__":
    server.run(**{"transport": "streamable-http", "port": int(sys.argv[1])} if sys.argv[1:] else {})
