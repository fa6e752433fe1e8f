"""Errors that a person reads. Each message names the cause and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class CapgateError(Exception):
    """The base of every error that Capgate raises on purpose."""

    exit_code = 1


class ConfigError(CapgateError):
    """A file, a flag or an argument is wrong."""

    exit_code = 2


class Refused(CapgateError):
    """The request was understood, and the answer is no."""


class NotFound(Refused):
    """Nothing has that name or id."""


class NotPermitted(Refused):
    """The caller's credential does not cover the request."""


class BudgetExhausted(Refused):
    """The session has used up its turns, its model requests or its time."""


class TokenTooLarge(ConfigError):
    """The scope does not fit in a token."""


class Unavailable(CapgateError):
    """A service or the store gave no answer."""


Location = tuple[str | int, ...]


class Problem(NamedTuple):
    """One fault in a document, at the keys and indexes that lead to it."""

    location: Location
    message: str


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
