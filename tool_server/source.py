"""The one interface between the guard and whatever runs tools."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from authz.client import Decision
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.formats.values import map_scalars, value_at
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Outcome
from tool_server.results import error_result

log = logging.getLogger(__name__)

_NAME_CHARACTERS = 200
"""Leaves room for the server's name within `limits.NAME_CHARACTERS`."""

OnProgress = Callable[[float, float | None, str | None], Awaitable[None]]


class Actor(NamedTuple):
    """For whom a source acts. It comes from authz, so the agent can set no part of it."""

    principal: str
    tickets: tuple[str, ...]
    session: str


class LiveDefinition(NamedTuple):
    """A tool as its source describes it now."""

    tool: JsonObject
    digest: str
    hint_is_trusted: bool = True
    """False if the server may call a tool read-only that was not pinned so."""
    reserved: str = ""
    """Its reserved name, if it stands for resources, prompts or instructions. Empty for a tool."""

    @property
    def read_only(self) -> bool:
        return self.hint_is_trusted and claims_read_only(self.tool)


def claims_read_only(tool: JsonObject) -> bool:
    return value_at(tool, ("annotations", "readOnlyHint")) is True


Definitions = dict[str, LiveDefinition]


def definitions_of(tools: Iterable[JsonObject]) -> Definitions:
    """One tool's fault costs at most that tool. Of two with one name, the first counts."""
    found: Definitions = {}
    for tool in tools:
        name = tool["name"]
        if not 0 < len(name) <= _NAME_CHARACTERS or visible(name) != name:
            log.warning("The tool %s is left out, since no token could hold its name.", quoted(name))
        elif name not in found and (definition := live_definition(_with_input_schema(tool))):
            found[name] = definition
    return found


def live_definition(definition: JsonObject, reserved: str = "") -> LiveDefinition | None:
    """None if it could not be pinned: it would make the lock file unreadable, and so disable every server."""
    try:
        definition = map_scalars(_as_ijson, definition)
        as_in_lock_file = {"servers": {"server": {"tool": definition}}}
        ijson.parse(ijson.dump(as_in_lock_file), limits.ARGUMENTS_BYTES, "Its fields")
        return LiveDefinition(definition, ijson.digest(definition), reserved=reserved)
    except (Denial, ValueError, RecursionError) as error:
        log.warning("The definition of %s cannot be pinned, and is left out. %s", quoted(definition["name"]), error)
        return None


def _with_input_schema(tool: JsonObject) -> JsonObject:
    """A tool with no schema takes no arguments. PHP and Lua write an empty object as `[]`."""
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict):
        return tool | {"inputSchema": {"type": "object"}}
    return tool | {"inputSchema": schema | {"properties": {}}} if schema.get("properties") == [] else tool


@dataclass(frozen=True)
class Ran:
    """What became of an allowed call."""

    result: JsonObject
    outcome: Outcome
    detail: str = ""
    on_recorded: Callable[[], Awaitable[None]] | None = None
    """Called once the audit log holds the outcome."""

    @classmethod
    def to_the_end(cls, result: JsonObject) -> Self:
        return cls(result, Outcome.FAILED if result.get("isError") else Outcome.DONE)

    @classmethod
    def not_at_all(cls, cause: str) -> Self:
        return cls(error_result(f"Nothing was done. {cause}"), Outcome.NOT_RUN, cause)

    @classmethod
    def perhaps(cls, cause: str) -> Self:
        text = f"The call was allowed and sent, and may have taken effect. {cause} Find out before you repeat it."
        return cls(error_result(text), Outcome.UNKNOWN, cause)


@dataclass(frozen=True)
class Prepared:
    """A call that needs only its decision. `run` takes no arguments: they were fixed before the check."""

    run: Callable[[Decision, OnProgress | None], Awaitable[Ran]]
    facts: JsonObject = field(default_factory=dict)
    preview: JsonObject = field(default_factory=dict)
    interruptible: bool = True


class Source(ABC):
    warns = True
    """Whether to log a failure to start. A caller that reports the error itself turns this off."""

    @cached_property
    def change_listeners(self) -> set[Callable[[], None]]:
        """Each is called when the definitions have changed."""
        return set()

    @property
    def capabilities(self) -> JsonObject:
        """The MCP capabilities that it announced, once it has started."""
        return {}

    @abstractmethod
    async def definitions(self, fresh: bool = False) -> Definitions:
        """Starts the source if need be. Raises ConfigError if it never can start, else Unavailable.

        The error's message is for operators. With `fresh`, a running source is asked again.
        """

    @abstractmethod
    async def prepare(self, definition: LiveDefinition, arguments: JsonObject) -> Prepared:
        """Changes nothing. The arguments are I-JSON, but not yet known to fit the schema. May raise a Denial."""

    async def resources(self) -> JsonObject:
        """Its `resources` and `resourceTemplates`, to tell whose a URI is. The agent never gets this answer."""
        return {}

    async def unreported(self) -> dict[str, Ran]:
        """By decision, the outcomes that an earlier process may have left unsent."""
        return {}

    @abstractmethod
    async def close(self) -> None: ...


def _as_ijson(value: Any) -> Any:
    """Servers in Go and Rust bound their integers by 2^63, which I-JSON holds only as a float."""
    return float(str(value)) if isinstance(value, int) and abs(value) > ijson.MAX_INTEGER else value
