"""A project with the desk and three pinned servers that are never started."""

import json
import textwrap

from click.testing import CliRunner

from capgate.cli import cli

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def many(items):
    return {"type": "array", "items": items}


def server(**schemas):
    return {name: {"name": name, "inputSchema": schema} for name, schema in schemas.items()}


PINS = {
    "files": server(
        read_file=record("path", path=TEXT, head=NUMBER),
        read_many=record("paths", paths=many(TEXT)),
        write_file=record("path", "content", path=TEXT, content=TEXT),
        edit_file=record("path", "edits", path=TEXT, edits=many(record("old", "new", old=TEXT, new=TEXT))),
    ),
    "billing": server(
        refund=record("amount", amount=NUMBER, customer=TEXT, currency=TEXT | {"enum": ["EUR", "USD"]}),
        tag=record(value={}, extra={"type": "object"}),
    ),
    "web": server(
        search=record("query", query=TEXT),
        fetch=record("id", id={"anyOf": [TEXT, {"type": "null"}]}),
        send=record("to", to=TEXT, url=TEXT, body=TEXT),
    ),
}
PINS["web"]["search"]["outputSchema"] = record(hits=many(record(id=TEXT)))

SERVERS = """\
version: 1
servers:
  desk: {builtin: desk}
  files: {command: [files-mcp], paths: {root: ./project, args: [path, paths]}}
  billing: {command: [billing-mcp]}
  web: {url: "https://web.example/mcp"}
"""


def write_project(folder, policy, servers=SERVERS, pins=PINS):
    (folder / "capgate.yaml").write_text(servers + textwrap.dedent(policy), encoding="utf-8")
    if pins:
        (folder / "capgate.lock").write_text(json.dumps({"version": 1, "servers": pins}))
    return folder / "capgate.yaml"


def with_tools(tools, rest=""):
    """A policy whose one profile, `p`, has these grants."""
    return f"profiles:\n  p:\n    tools: {{{tools}}}\n{rest}\n"


def policy(folder, *arguments, status=0):
    """Runs `capgate policy ...` in this process."""
    command = ["--config", str(folder / "capgate.yaml"), "policy", *map(str, arguments)]
    result = CliRunner().invoke(cli, command, catch_exceptions=False)
    assert status is None or result.exit_code == status, f"exit {result.exit_code}\n{result.output}"
    return result


def policy_json(folder, *arguments, status=0):
    return json.loads(policy(folder, *arguments, "--json", status=status).stdout)
