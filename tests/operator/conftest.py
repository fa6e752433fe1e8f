import pytest

from tests.operator.service import running_service


@pytest.fixture(scope="module")
async def service(tmp_path_factory):
    async with running_service(tmp_path_factory.mktemp("service")) as service:
        yield service
