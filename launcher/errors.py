"""Errors of a session, beside the common ones."""

from authz.vocabulary.errors import ConfigError, Refused


class BudgetExhausted(Refused):
    """The session has used up its turns, its model requests or its time."""


class TokenTooLarge(ConfigError):
    """The scope does not fit in a token."""
