"""Real agents are slow to start, so most combinations of version, mode and model run only under --long."""

import pytest


def long_only(*values):
    return pytest.param(*values, marks=pytest.mark.long)
