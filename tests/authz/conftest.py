import time

import pytest

from authz.decision import unit_of_work
from tests.authz.in_process import in_process


class Clock:
    """Stands in for `time` where authz reads it."""

    ahead = 0

    def time(self):
        return time.time() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(unit_of_work, "time", clock := Clock())
    return clock


@pytest.fixture(params=["sqlite", "postgres"])
def replica(request, tmp_path_factory):
    """Starts one more replica on the test's store. Its sections come right after the sample's profiles."""
    is_postgres = request.param == "postgres"
    file = tmp_path_factory.mktemp("u") / "authz.db"
    url = request.getfixturevalue("postgres").new_database() if is_postgres else f"sqlite:{file}"
    # The folder's name is short enough for a socket's path.
    return lambda sections="", **key: in_process(tmp_path_factory.mktemp("u"), f"{sections}store: {url}\n", **key)
