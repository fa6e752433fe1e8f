"""python racing_approver.py ID COUNT: after a line on stdin, approves COUNT times at once, and prints each answer."""

import asyncio
import json
import sys

from authz.client import embedded
from authz.config.file import Config
from authz.vocabulary.errors import Refused
from capgate.operator import approving


async def main(id, count):
    config = Config()
    async with embedded.connect(config) as connection:
        shown = (await approving.get_approval(connection.operator, id)).approval

        async def attempt():
            try:
                result = await approving.approve_and_run(config, connection, id, shown["digest"])
                return result.approval["outcome"]
            except Refused as error:
                return str(error)

        print("ready", flush=True)
        sys.stdin.readline()
        print(json.dumps(await asyncio.gather(*(attempt() for _ in range(count)))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
