"""An upstream at a URL. It gets the headers of its settings, and none of the agent's."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx2

from authz.config.file import Config
from authz.formats.text import visible
from authz.vocabulary.reasons import Denial, Reason
from tool_server.settings import ServerSettings
from tool_server.source import Actor
from tool_server.upstream.connection import RpcConnection
from tool_server.upstream.credentials import Credentials, Helper
from tool_server.upstream.endpoint import HttpEndpoint, checked_url
from tool_server.upstream.errors import LoginNeeded, Rejected, RequestFailed, Unreachable
from tool_server.upstream.headers import Headers
from tool_server.upstream.programs import command_of
from tool_server.upstream.sse import SseConnection
from tool_server.upstream.streamable import StreamableConnection
from tool_server.upstream.transport import Transport


class HttpTransport(Transport):
    _endpoint: HttpEndpoint

    def __init__(self, config: Config, name: str, settings: ServerSettings, actor: Actor | None) -> None:
        super().__init__(config, settings)
        self._name = name
        self._actor = actor

    @asynccontextmanager
    async def open(self) -> AsyncIterator[RpcConnection]:
        url = checked_url(self._config.expand(self._settings.url or ""))
        headers = Headers(self._config, self._settings.headers, self._actor)
        self._endpoint = endpoint = HttpEndpoint(url, headers, self._credentials(), self.secrets)
        kind = SseConnection if self._settings.transport == "sse" else StreamableConnection
        async with aclosing(endpoint.client), aclosing(kind(endpoint)) as connection:
            yield connection

    async def check_ready(self) -> None:
        if lacking := self._endpoint.headers.lacking:
            cause = f'The server "{self._name}" must be told the {lacking[0]}, and this session has none.'
            raise Denial(Reason.CONDITION_FAILED, cause)
        if self._endpoint.credentials:
            await self._endpoint.credentials.current()

    def login_needed(self, error: BaseException) -> LoginNeeded | None:
        if not (isinstance(error, Rejected) and error.status == 401):
            return None
        command = f"run `capgate login {self._name}`"
        if self._settings.oauth:
            return LoginNeeded(f'Server "{self._name}" answered HTTP 401 to its login. To log in again, {command}.')
        has_own = self._settings.credentials or "authorization" in map(str.lower, self._settings.headers)
        if self._endpoint.offers_oauth and not has_own:
            return LoginNeeded(f'Server "{self._name}" answered HTTP 401. Give it `oauth: true`, and {command}.')
        return None

    def diagnosis(self, error: BaseException) -> str:
        if isinstance(error, Rejected) and error.status in (401, 403):
            if self._endpoint.headers.lacking and not self._actor:
                return "No one was acting, so headers with placeholders were left out. It must list its tools without."
            return "Check `headers` or `credentials`. If it needs an OAuth login, set `oauth: true`."
        if isinstance(error, Rejected) and error.status == 429:
            return "Try again later."
        if isinstance(error, RequestFailed) and not isinstance(error, Unreachable):
            if self._settings.transport == "sse":
                return "Check that `url` is its HTTP+SSE endpoint. If it has Streamable HTTP, remove `transport`."
            return "Check that `url` is its Streamable HTTP endpoint. If it has only HTTP+SSE, set `transport: sse`."
        cause = f" ({visible(str(error.__cause__))})" if isinstance(error.__cause__, httpx2.ConnectError) else ""
        return f"Check `url`, and that the server runs{cause}."

    def _credentials(self) -> Credentials | None:
        if self._settings.oauth:
            from tool_server.upstream.login import Login

            return Login(self._config, self._name, self._settings)
        if self._settings.credentials:
            principal = self._actor.principal if self._actor else ""
            return Helper(command_of(self._config, self._settings), self._name, principal)
        return None
