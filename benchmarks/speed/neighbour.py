"""A session that does its worst until its stdin ends. Usage: python -m benchmarks.speed.neighbour NAME PORT TOKEN"""

import asyncio
import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.speed.http_client import HttpClient

_MIB = 2**20
_HANG_UP_SECONDS = 5


class Neighbour(NamedTuple):
    tool: str
    arguments: Callable[[], dict[str, Any]]
    connections: int = 1
    reads_answers: bool = True


NEIGHBOURS = {
    "Missing files": Neighbour("files_write", lambda: {"path": [f"crowded/no-{number}" for number in range(200)]}),
    "Denied writes": Neighbour("files_write", lambda: {"path": "private/a.txt"}),
    "Unknown names": Neighbour("unknown", dict),
    "Unread results": Neighbour("big", lambda: {"value": 20 * _MIB}, 30, reads_answers=False),
    "20 MiB results": Neighbour("big", lambda: {"value": 20 * _MIB}, 3),
    "7 MiB calls": Neighbour("fetch", lambda: {"value": "x" * 7 * _MIB}, 80),
    "60 MiB bodies": Neighbour("fetch", lambda: {"value": "x" * 60 * _MIB}, 3),
}


async def misbehave(neighbour: Neighbour, port: int, token: str) -> None:
    first = await HttpClient(port, token).open()
    await first.call()
    request = first.call_request(neighbour.tool, neighbour.arguments())
    clients = [await copy.copy(first).connect() for _ in range(neighbour.connections)]
    print("ready", flush=True)

    async def repeat(client: HttpClient) -> None:
        while not neighbour.reads_answers:
            client.send(request)
            await asyncio.sleep(_HANG_UP_SECONDS)
            client.close()
            await client.connect()
        while True:
            await client.exchange(request)

    async with asyncio.TaskGroup() as group:
        repeating = [group.create_task(repeat(client)) for client in clients]
        await asyncio.to_thread(sys.stdin.read)
        for task in repeating:
            task.cancel()
    await first.end_session()  # Calls that still wait for their turn must not run beside the next neighbour.


if __name__ == "__main__":
    asyncio.run(misbehave(NEIGHBOURS[sys.argv[1]], int(sys.argv[2]), sys.argv[3]))
