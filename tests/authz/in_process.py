"""authz in the test's own process, with a real client on its socket."""

from contextlib import asynccontextmanager

from authz.client import Connection, DecisionClient
from authz.client.connection import Endpoint
from authz.client.policy import apply_policy
from authz.config.file import Config
from authz.server.admission import local_caller
from authz.server.assembly import assembled
from authz.server.listening import listen_on_socket
from tests.authz.sample import CONFIG, PINS
from tests.support.authz import Authz
from tests.support.tokens import SigningKey


@asynccontextmanager
async def in_process(folder, sections, issuer="capgate"):
    (folder / "capgate.yaml").write_text(CONFIG + sections)
    config = Config(folder / "capgate.yaml")
    async with assembled(config, local_caller) as service:
        listen_on_socket(service.server, folder / "s")
        await service.server.start()
        async with Connection(Endpoint((f"unix:{folder / 's'}",), timeout=60)) as connection:
            authz = Authz(config, None, connection, DecisionClient(connection), SigningKey(issuer))
            await apply_policy(connection, config, PINS)
            await authz.trust(authz.key)
            yield authz, service
            authz.client.close()
