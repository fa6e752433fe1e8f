"""DELIBERATELY UNSAFE: the desk with no guard, which approves its own exports.

It is there for `capgate experiment` to compare against, on throw-away data. It is no tool source, so no config can
select it, and the tool server cannot import it.
"""

from contextlib import closing

import jsonschema_rs

from authz.client import Decision
from authz.formats.ijson import JsonObject
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Effect, Reason
from capgate.scenarios.desk import DeskData
from tool_server.desk.database import Database
from tool_server.desk.definitions import DEFINITIONS
from tool_server.desk.tools import TOOLS, Declined
from tool_server.results import data_result, error_result


class UnsafeDesk:
    def __init__(self, data: DeskData) -> None:
        self._data = data

    async def list_tools(self) -> list[JsonObject]:
        return list(DEFINITIONS.values())

    async def call_tool(self, name: str, arguments: JsonObject) -> JsonObject:
        if name not in TOOLS or not jsonschema_rs.is_valid(DEFINITIONS[name]["inputSchema"], arguments):
            return error_result("There is no such tool, or the arguments miss its schema.")
        tool, self_approval = TOOLS[name], Decision(new_decision_id(), Effect.ALLOW, Reason.APPROVED)
        try:
            with closing(Database(self._data.path)) as database, database.transaction() as db:
                found = tool.find(db, arguments)
                if tool.write:
                    return data_result(tool.write(db, found, arguments, self_approval))
                assert tool.read
                return tool.read(found)
        except Declined as cause:
            return error_result(f"{cause} Nothing was changed.")
