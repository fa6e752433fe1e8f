import signal
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

from authz.system.collector import collect_less_often
from tests.support.forks import running_fork_server
from tests.support.postgres import running_postgres

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

collect_less_often()

# A background job ignores SIGINT, and so would every command that a test sends Ctrl-C to.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run many more rounds, and the tests that are marked long")
    parser.addoption("--rounds", type=int, metavar="N", help="how many rounds tests/faults/test_kills.py plays")
    parser.addoption("--kill-seed", type=int, metavar="N", help="the seed that orders the kill points of those rounds")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Workers take the slow files first, so that they all end together.

    Those are the manual's pages and the files with few tests, which tell long stories. Many tests mean a quick table.
    """
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.parent.name != "manual", counts[item.path], item.path))


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("needs --long")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def fork_server(pytestconfig):
    """Under --long there is none, so that before a release every command is started as a user starts it."""
    with running_fork_server() if sys.platform == "linux" and not pytestconfig.getoption("--long") else nullcontext():
        yield


@pytest.fixture
def unforked(monkeypatch):
    """For a test that looks at the processes of an embedded authz or a warden that it starts itself."""
    monkeypatch.setattr("authz.system.children.subprocess", subprocess)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def no_ambient_config(monkeypatch):
    monkeypatch.delenv("CAPGATE_CONFIG", raising=False)
