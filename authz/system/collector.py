"""Python's garbage collector, set for our own processes. A program that imports Capgate keeps its own settings."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def collect_less_often() -> None:
    """Imports make many objects and no garbage, yet by default they are searched many times, and again at exit.

    Without those searches, a command that loads the MCP SDK measured a quarter less CPU time.
    """
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
