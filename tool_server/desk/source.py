"""The desk as a tool source. Each write happens exactly once, and its outcome survives a crash."""

import asyncio
import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from authz.client import Decision
from authz.config.file import Config
from authz.config.state import own_file
from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import CapgateError, ConfigError
from authz.vocabulary.reasons import Outcome
from tool_server.desk.database import Database
from tool_server.desk.definitions import DEFINITIONS
from tool_server.desk.tools import TOOLS, Declined, Found, Tool
from tool_server.results import data_result, error_result
from tool_server.settings import ServerSettings
from tool_server.source import Definitions, LiveDefinition, OnProgress, Prepared, Ran, Source, definitions_of

log = logging.getLogger(__name__)


class Desk(Source):
    def __init__(self, config: Config, settings: ServerSettings) -> None:
        self._config = config
        self._file = settings.database
        self._definitions = definitions_of(DEFINITIONS.values())
        self._database: Database | None = None
        self._opening = asyncio.Lock()
        # Opened at once, so that the desk's tables exist when its session begins. Each call tries again if this fails.
        with suppress(CapgateError):
            self._database = self._open_file()

    async def definitions(self, fresh: bool = False) -> Definitions:
        await self._open()
        return self._definitions

    async def prepare(self, definition: LiveDefinition, arguments: JsonObject) -> Prepared:
        database, action = await self._open(), TOOLS[definition.tool["name"]]
        found = action.find(database.reader, arguments)

        async def run(decision: Decision, _: OnProgress | None) -> Ran:
            try:
                if action.read:
                    return Ran.to_the_end(action.read(found))  # The very version that was decided on.
                return await asyncio.to_thread(self._write, database, action, found, arguments, decision)
            except Declined as cause:
                return Ran(error_result(f"{cause} Nothing was changed."), Outcome.FAILED, str(cause))
            except sqlite3.Error as error:
                log.warning("The desk could not write: %s", error)
                return Ran.not_at_all(f"The desk could not write: {error}.")

        preview = action.preview(found.data, arguments) if action.preview and found.data else {}
        return Prepared(run, found.facts, preview, interruptible=False)

    async def unreported(self) -> dict[str, Ran]:
        database = await self._open()
        rows = database.reader.execute("SELECT id, result FROM decisions WHERE NOT reported")
        return {id: self._done(database, id, json.loads(result)) for id, result in rows}

    async def close(self) -> None:
        if self._database:
            await asyncio.to_thread(self._database.close)

    def _write(self, database: Database, tool: Tool, decided: Found, arguments: JsonObject, decision: Decision) -> Ran:
        """The check of the facts, the write and the decision's row are one transaction."""
        assert tool.write
        with database.transaction() as db:
            if earlier := db.execute("SELECT result FROM decisions WHERE id = ?", (decision.id,)).fetchone():
                return self._done(database, decision.id, json.loads(earlier["result"]))
            current = tool.find(db, arguments)
            if current.facts != decided.facts:
                return Ran.not_at_all(f"The {current.what} changed after the call was checked. Read it again.")
            data = tool.write(db, current, arguments, decision)
            db.execute("INSERT INTO decisions (id, result) VALUES (?, ?)", (decision.id, json.dumps(data)))
        return self._done(database, decision.id, data)

    def _done(self, database: Database, decision: str, data: JsonObject) -> Ran:
        mark = partial(asyncio.to_thread, _mark_reported, database, decision)
        return replace(Ran.to_the_end(data_result(data)), on_recorded=mark)

    async def _open(self) -> Database:
        with self._warning_once():
            if self._database is None:
                async with self._opening:
                    self._database = self._database or await asyncio.to_thread(self._open_file)
            self._database.require_unchanged()
        return self._database

    def _open_file(self) -> Database:
        config = self._config
        return Database(config.resolve(config.expand(self._file)) if self._file else own_file(config, "desk.db"))

    @contextmanager
    def _warning_once(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if self.warns:
                log.warning("%s", error)
                self.warns = False
            raise


def _mark_reported(database: Database, decision: str) -> None:
    with suppress(sqlite3.Error), database.transaction() as db:  # At worst the outcome is sent twice.
        db.execute("UPDATE decisions SET reported = 1 WHERE id = ?", (decision,))
