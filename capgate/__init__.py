"""Capability-token authorization for the tool calls of AI agents.

What this module exports is the whole public Python API. Each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

from capgate.shadowing import require_own_packages

if TYPE_CHECKING:
    from authz.vocabulary.errors import BudgetExhausted, CapgateError, ConfigError, Refused, Unavailable
    from capgate.api import ApprovalStatus, BudgetUse, Observation, Session, Summary, ToolSpec, session
    from capgate.guarding import Guard

__all__ = [
    "ApprovalStatus",
    "BudgetExhausted",
    "BudgetUse",
    "CapgateError",
    "ConfigError",
    "Guard",
    "Observation",
    "Refused",
    "Session",
    "Summary",
    "ToolSpec",
    "Unavailable",
    "session",
]

_HOMES = {
    **dict.fromkeys(("CapgateError", "ConfigError", "Refused"), "authz.vocabulary.errors"),
    **dict.fromkeys(("BudgetExhausted", "Unavailable"), "authz.vocabulary.errors"),
    **dict.fromkeys(("ApprovalStatus", "BudgetUse", "Observation", "Summary", "ToolSpec"), "capgate.api"),
    **dict.fromkeys(("Session", "session"), "capgate.api"),
    "Guard": "capgate.guarding",
}

if not TYPE_CHECKING:  # So that a type checker still reports a misspelt name.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'capgate' has no attribute {name!r}")
        require_own_packages()
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
