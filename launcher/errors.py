"""Errors of a session, beside the common ones."""

from authz.vocabulary.errors import Refused


class BudgetExhausted(Refused):
    """The session has used up its turns, its model requests or its time."""
