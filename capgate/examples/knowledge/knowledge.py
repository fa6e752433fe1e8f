"""A library of notes, and a web search that answers from web.json. Nothing here decides who may do what."""

import json
import re
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from capgate import Guard

LIBRARY = Path(__file__).parent / "library"
WEB = {page["id"]: page for page in json.loads((Path(__file__).parent / "web.json").read_bytes())}
CHUNK_CHARACTERS = 500
MAX_RESULTS = 3

server = MCPServer("knowledge", log_level="WARNING")
guard = Guard(server)


def sources() -> dict[str, str]:
    """By id. An id is looked up here, and never made into a path."""
    return {file.stem: file.read_text(encoding="utf-8-sig", errors="replace") for file in sorted(LIBRARY.glob("*.md"))}


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.casefold()))


@server.tool()
def list_sources(name_contains: str = "") -> dict[str, Any]:
    """List the library's sources whose name holds the given text, of at most 80 characters."""
    named = ({"id": id, "name": text.partition("\n")[0].strip("# ")} for id, text in sources().items())
    return {"sources": [source for source in named if name_contains.casefold() in source["name"].casefold()]}


@server.tool()
def get_document_chunks(source_id: str, start: int = 0, count: int = 3) -> dict[str, Any]:
    """Read up to 5 chunks of a source in the library. The first chunk is number 0."""
    if (text := sources().get(source_id)) is None:
        raise ToolError("The library has no source with that id. See list_sources.")
    chunks = [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]
    return {"source_id": source_id, "chunks": chunks[start : start + count], "total_chunks": len(chunks)}


@server.tool()
def web_search(query: str) -> dict[str, Any]:
    """Search the web. The best result comes first."""
    scores = {id: len(words(query) & words(f"{page['title']} {page['text']}")) for id, page in WEB.items()}
    best = sorted(filter(scores.get, WEB), key=lambda id: -scores[id])[:MAX_RESULTS]
    return {"results": [{name: WEB[id][name] for name in ("id", "title", "url")} for id in best]}


@server.tool()
def import_web_source(source_id: str) -> dict[str, Any]:
    """Add a page to the library, by its id in the latest web search. The user must have chosen it in this turn."""
    if (page := WEB.get(source_id)) is None:
        raise ToolError("No search result has that id.")
    text = f"# {page['title']}\n\nFrom {page['url']}\n\n{page['text']}\n"
    (LIBRARY / f"{page['id']}.md").write_text(text, encoding="utf-8")
    return {"imported": page["id"]}
