"""How a request to an upstream can fail. The class says what is known about whether it ran."""

from authz.vocabulary.errors import ConfigError, Unavailable


class RequestFailed(Exception):
    """Its message finishes the sentence "The server ...", and holds no URL."""


class ErrorAnswer(RequestFailed):
    """The server's own JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"answered with error {code}: {message}")
        self.code = code
        self.message = message


class AnswerLost(RequestFailed):
    """The request may have run."""


class NotRun(RequestFailed):
    """The request certainly did not run."""


class Unreachable(NotRun):
    """There was no connection to send it on."""


class Rejected(NotRun):
    """An HTTP status has turned the request away."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class SessionGone(NotRun):
    """The server no longer knows our MCP session, as after a restart."""


class LoginNeeded(Unavailable):
    """The message names the command to run, and is safe for the agent to read."""


class ProgramNotFound(ConfigError):
    """The message names the program as the config spells it, and is safe for the agent to read."""
