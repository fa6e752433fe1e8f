"""One suite for every store: two real authz processes on it, shared by the tests, each with its own issuer."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from authz.client import Connection, DecisionClient
from authz.client.embedded import EmbeddedAuthz
from authz.client.policy import apply_policy
from authz.config.file import Config
from authz.vocabulary.ids import new_id
from tests.authz.sample import CONFIG, PINS
from tests.support.authz import Authz
from tests.support.tokens import SigningKey


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def replicas(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("conformance") / "capgate.yaml"
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "sqlite:authz.db"
    path.write_text(f"{CONFIG}store: {url}\n")
    config = Config(path)
    processes = [EmbeddedAuthz(config), EmbeddedAuthz(config)]
    try:
        yield config, [asyncio.run(process.endpoint()) for process in processes]
    finally:
        for process in processes:
            asyncio.run(process.stop())


@asynccontextmanager
async def connected(config, endpoint, key):
    async with Connection(endpoint) as connection:
        authz = Authz(config, None, connection, DecisionClient(connection), key)
        yield authz
        authz.client.close()


@pytest.fixture
async def authz(replicas):
    config, endpoints = replicas
    async with connected(config, endpoints[0], SigningKey(new_id("issuer"))) as authz:
        await apply_policy(authz.connection, config, PINS)
        await authz.trust(authz.key)
        yield authz


@pytest.fixture
async def second(replicas, authz):
    """Another process on the same store."""
    async with connected(authz.config, replicas[1][1], authz.key) as second:
        yield second
