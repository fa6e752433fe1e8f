"""examples/agents, each run as a program with its scripted model."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from capgate.setup.examples import example
from tests.support.programs import ROOT, peer_environment
from tool_server.desk.sample import DOCUMENTS

AGENTS = pytest.mark.parametrize("agent", ["loop", "langgraph_agent", "adk_agent"])
NO_TELEMETRY = {"OTEL_SDK_DISABLED": "true", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def run(agent, folder, budget="calls: 50"):
    python = sys.executable if agent == "loop" else peer_environment("frameworks") / "python"
    example("desk").write(config := folder / "capgate.yaml")
    config.write_text(config.read_text().replace("calls: 50", budget))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(ROOT)} | NO_TELEMETRY
    command = [python, ROOT / "examples/agents" / f"{agent}.py"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)


def rows(folder, query):
    with closing(sqlite3.connect(folder / ".capgate/desk.db")) as database:
        return database.execute(query).fetchall()


@AGENTS
def test_the_model_gets_the_tools_a_result_a_denial_and_a_pending_call(agent, tmp_path):
    done = run(agent, tmp_path)
    assert done.returncode == 0, done.stderr
    tools, ticket, edit, export, summary = done.stdout.splitlines()
    assert tools == "tools: add_ticket_note, edit_draft, read_document, read_ticket, request_export"
    assert ticket.startswith("ok: ")
    assert "Order 4417" in ticket
    assert edit.startswith("error: Denied (argument_not_allowed)")
    assert export.startswith("error: Pending")
    assert summary == "1 allowed, 1 denied, 1 pending"
    assert dict(rows(tmp_path, "SELECT path, content FROM documents")) == DOCUMENTS
    assert rows(tmp_path, "SELECT * FROM outbox") == []


@AGENTS
@pytest.mark.long
def test_the_budget_of_model_requests_stops_the_agent(agent, tmp_path):
    done = run(agent, tmp_path, budget="model_requests: 1")
    assert (done.returncode, done.stdout) == (1, "")
    assert "budget" in done.stderr.splitlines()[-1]
