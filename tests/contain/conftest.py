import pytest

from tests.contain.project import Project
from tests.support.programs import program


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def bwrap():
    return program("bwrap")
