"""Headers that are fetched while Capgate runs, and the `credentials` helper that gives each principal their own."""

import asyncio
import json
import subprocess
import time
from typing import NamedTuple, Protocol

import httpx2

from authz.system import platform
from authz.vocabulary.errors import Unavailable
from tool_server.hooks import Command
from tool_server.upstream.headers import can_be_sent

_HELPER_SECONDS = 30
_KEPT_SECONDS = 300


class Credentials(Protocol):
    """Both methods raise a CapgateError, whose message holds no secret, if there are no headers to give."""

    async def current(self) -> dict[str, str]: ...

    async def renewed(self, refused: dict[str, str], response: httpx2.Response) -> dict[str, str]:
        """After a 401 or a 403. Gives the refused headers back if no others would do better."""
        ...


class _Kept(NamedTuple):
    headers: dict[str, str]
    until: float


_kept: dict[tuple[object, ...], _Kept] = {}
"""By all that a helper is given, so that one principal's sessions share an answer and no two principals do."""


class Helper:
    def __init__(self, command: Command, server: str, principal: str) -> None:
        """The principal is empty when no one is acting, as in `capgate pin`."""
        self._command = command
        # Not an argument, which a helper could take for a flag.
        self._env = command.env | {"CAPGATE_PRINCIPAL": principal, "CAPGATE_SERVER": server}
        self._key = (command.cwd, *command.argv, *self._env.items())
        self._asking = asyncio.Lock()

    async def current(self) -> dict[str, str]:
        async with self._asking:
            for key, kept in list(_kept.items()):
                if kept.until < time.monotonic():
                    _kept.pop(key, None)
            if not (found := _kept.get(self._key)):
                headers = _headers_in(await asyncio.to_thread(self._run))
                found = _kept[self._key] = _Kept(headers, time.monotonic() + _KEPT_SECONDS)
            return found.headers

    async def renewed(self, refused: dict[str, str], response: httpx2.Response) -> dict[str, str]:
        if response.status_code != 401:
            return refused
        if (kept := _kept.get(self._key)) and kept.headers is refused:  # Else another call has asked again already.
            del _kept[self._key]
        return await self.current()

    def _run(self) -> bytes:
        """Its stderr is dropped, since a helper that fails may print a secret."""
        try:
            platform.check_command(self._command.argv)
            return subprocess.run(
                self._command.argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self._command.cwd,
                env=self._env,
                timeout=_HELPER_SECONDS,
                check=True,
            ).stdout
        except subprocess.CalledProcessError as error:
            cause = f"exited with status {error.returncode}"
        except subprocess.TimeoutExpired:
            cause = f"gave no answer within {_HELPER_SECONDS}s"
        except (OSError, ValueError) as error:
            cause = f"cannot be run: {error.strerror if isinstance(error, OSError) else error}"
        who = "that principal" if self._env["CAPGATE_PRINCIPAL"] else "nothing, since no one was acting"
        raise Unavailable(f"Its `credentials` helper {cause}. Try it by hand, with CAPGATE_PRINCIPAL set to {who}.")


def _headers_in(output: bytes) -> dict[str, str]:
    try:
        headers = json.loads(output)
    except ValueError:
        headers = None
    if isinstance(headers, dict) and all(
        isinstance(value, str) and can_be_sent(name, value.strip()) for name, value in headers.items()
    ):
        return {name: value.strip() for name, value in headers.items()}
    raise Unavailable(
        "Its `credentials` helper printed something other than headers. Have it print one JSON object, "
        'such as {"Authorization": "Bearer ..."}, whose values are each one line of ASCII.'
    )
