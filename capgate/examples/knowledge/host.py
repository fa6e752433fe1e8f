"""The host's side of the example: it starts each turn, and it alone says what the user chose.

Run it with `python host.py`. Where a model would pick the calls, they are written out.
"""

import asyncio
from pathlib import Path

import capgate


async def main() -> None:
    async with capgate.session(profile="researcher", config=Path(__file__).with_name("capgate.yaml")) as session:

        async def try_import(situation: str, source_id: str) -> None:
            seen = await session.call_tool("import_web_source", {"source_id": source_id})
            print(f"{situation}: {seen.effect} ({seen.reason})")

        await session.start_turn()
        found = await session.call_tool("web_search", {"query": "restore drills"})
        first, second = (result["id"] for result in found.structured["results"][:2])
        await try_import("A second call in one turn", first)

        await session.start_turn()
        await try_import("A result that the user has not chosen", first)

        await session.start_turn(chosen=[first])  # In a real host: the user clicked it.
        await try_import("Another result than the chosen one", second)

        await session.start_turn(chosen=[first])
        await try_import("The chosen result", first)


if __name__ == "__main__":
    asyncio.run(main())
