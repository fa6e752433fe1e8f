from functools import partial

import pytest

from tests.support.authz import running_authz
from tests.tool_server.harness import Site


@pytest.fixture(scope="module")
async def authz(tmp_path_factory):
    """One process for a module. Each test applies a policy of its own."""
    config = tmp_path_factory.mktemp("authz") / "capgate.yaml"
    config.write_text("version: 1\naudit: {sync: os}\n")
    async with running_authz(config) as running:
        yield running


@pytest.fixture
def make_site(authz, tmp_path):
    return partial(Site.create, authz, tmp_path)
