"""`run --chosen`, and profiles that need input which the command cannot supply."""

import json
import sys
from pathlib import Path

from tests.contain import desk
from tests.support.cli import capgate


def test_a_chosen_value_holds_for_any_agent_and_only_grants_that_cannot_work_are_named(project):
    tools = {"desk/read_document": {"args": {"path": "chosen"}}}
    desk.set_up(project, tools=tools)
    calls = json.dumps([desk.HANDBOOK, desk.SECRETS])
    code = f"from shell_agent import *; [call_tool(*each) for each in json.loads({calls!r})]"
    project.write("shell_agent.py", Path(__file__).with_name("shell_agent.py").read_text())
    chosen = ["--chosen", desk.HANDBOOK[1]["path"], "--chosen", "NaN"]
    done = capgate(project.folder, "run", *desk.GRANT, *chosen, "--", sys.executable, "-c", code)
    assert "1 allowed, 1 denied" in done.stderr
    assert "cannot supply" not in done.stderr

    refused = capgate(project.folder, "run", *desk.GRANT, "--", "touch", "ran", status=2)
    assert ("--chosen" in refused.stderr, (project.folder / "ran").exists()) == (True, False)

    tools["desk/add_ticket_note"] = {"args": {"ticket_id": {"any_of": ["chosen", "ticket"]}, "note": "any"}}
    tools["desk/read_ticket"] = {"args": {"ticket_id": {"chosen": True, "otherwise": "ask"}}}
    desk.set_up(project, tools=tools)
    warned = capgate(project.folder, "run", *desk.GRANT, "--", "true")
    assert ["desk/read_document" in line for line in warned.stderr.splitlines() if "cannot supply" in line] == [True]
