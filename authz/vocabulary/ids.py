"""Identifiers that are safe on a command line: none begins with a dash."""

import os
import re
import time

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def is_id(text: str) -> bool:
    """Whether a tool server may use this as the id of a check or a request."""
    return _ID.fullmatch(text) is not None


def new_id(prefix: str, random_bytes: int = 12) -> str:
    return f"{prefix}-{os.urandom(random_bytes).hex()}"


def new_decision_id() -> str:
    """The id begins with the time, so new ids are appended to the log's index and do not scatter it."""
    return f"d-{time.time_ns() // 1_000_000:011x}{os.urandom(9).hex()}"
