"""The `model:` section, and the one endpoint that it names."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from authz.config.file import Config
from authz.config.model import Duration, Model
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Problem, Unavailable

if TYPE_CHECKING:
    import httpx2

Api = Literal["openai", "anthropic"]

CHAT_ROUTES = {"openai": "/chat/completions", "anthropic": "/messages"}
_CONNECT_SECONDS = 10
_DEFAULT_TIMEOUT_SECONDS = 10 * limits.MINUTE
_FIXES = {
    401: "Check model.key.",
    403: "Check that model.key may use this model.",
    404: "Check model.url, which usually ends in /v1, and model.api and model.name.",
    429: "Wait, or check the account's quota.",
}
_ALLOWED_NAME = re.compile(
    r"route=/v1(/[\w-]+)+|header\.[a-z0-9_-]+(=.+)?|(?!header\.)[a-z_]+\.[^\s=]+(=.+)?", re.ASCII
)
_OWN_HEADERS = re.compile(r"header\.(authorization|x-api-key|host|connection|content-.*|.*-encoding)(=.*)?")


def _allowed_name(name: str) -> str:
    if not _ALLOWED_NAME.fullmatch(name):
        raise ValueError(
            f"{quoted(name)} is not a name that the relay uses. Copy it from the relay's refusal, such as "
            "request.previous_response_id or tool.type=web_search. Write a header's name in lower case."
        )
    if _OWN_HEADERS.fullmatch(name):
        raise ValueError(f"The relay sets {quoted(name)} itself, and cannot pass on the agent's. Remove it.")
    return name


class ModelSettings(Model):
    url: str
    """The base URL, with its version: `https://api.openai.com/v1`."""
    name: Annotated[str, Field(min_length=1)]
    api: Api = "openai"
    key: str = ""
    other_names: list[str] = []
    """Other models that the agent may ask for."""
    timeout: Duration = _DEFAULT_TIMEOUT_SECONDS
    """The longest silence from the provider."""
    allow: list[Annotated[str, AfterValidator(_allowed_name)]] = []
    """What the relay passes on besides what it knows to be harmless, by the names in its refusals."""


class ProviderError(Unavailable):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Provider:
    """Raises ConfigError for a URL or a key that cannot be sent."""

    url: str
    name: str
    api: Api = "openai"
    key: str = field(default="", repr=False)
    other_names: tuple[str, ...] = ()
    timeout: float = _DEFAULT_TIMEOUT_SECONDS
    allow: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or not self.url.isprintable() or set(self.url) & set("@?# "):
            raise ConfigError("The URL must look like https://api.example.com/v1, with no password or query.")
        if not (self.key.isascii() and self.key.isprintable()) or " " in self.key:
            raise ConfigError("The key holds a space or a character that no key has. Copy it again.")

    def address(self, route: str) -> str:
        return self.url.rstrip("/") + route

    def client(self) -> "httpx2.AsyncClient":
        """The client follows no redirect, because its requests carry the key."""
        import httpx2

        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if self.api == "anthropic":
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": self.key} if self.key else {})
        elif self.key:
            headers["authorization"] = f"Bearer {self.key}"
        return httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(self.timeout, connect=_CONNECT_SECONDS),
            follow_redirects=False,
            trust_env=urlsplit(self.url).hostname not in ("localhost", "127.0.0.1", "::1"),  # Loopback needs no proxy.
        )

    async def complete(self, request: JsonObject) -> JsonObject:
        """One chat request, not streamed, in the provider's own format. Raises ProviderError."""
        import httpx2

        try:
            async with self.client() as client:
                response = await client.post(self.address(CHAT_ROUTES[self.api]), json={"model": self.name} | request)
        except httpx2.HTTPError as error:
            raise self.unreachable(error) from None
        if not response.is_success:
            raise self.refusal(response.status_code, response.text)
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or ("choices" if self.api == "openai" else "content") not in answer:
            raise ProviderError(f"{self.url} did not answer as an {self.api} endpoint does.", _FIXES[404])
        return answer

    def unreachable(self, error: Exception) -> ProviderError:
        cause = f"No answer from {self.url}: {self.without_key(str(error)) or type(error).__name__}."
        return ProviderError(cause, "Check model.url, and that the endpoint is up and can be reached from here.")

    def refusal(self, status: int, body: str) -> ProviderError:
        # Providers quote parts of a key that they refuse.
        said = "" if status in (401, 403) or not body else f": {quoted(self.without_key(body), 300)}"
        fix = "Set model.url to the address that it redirects to." if 300 <= status < 400 else _FIXES.get(status)
        return ProviderError(f"{self.url} answered {status}{said}.", fix or "Check model.name, or try again later.")

    def without_key(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text


def configured_provider(config: Config) -> Provider | None:
    if config.data.get("model") is None:
        return None
    settings = config.section("model", ModelSettings)
    url, key = config.expand(settings.url).strip(), config.expand(settings.key).strip()
    try:
        other_names, allow = tuple(settings.other_names), tuple(settings.allow)
        return Provider(url, settings.name, settings.api, key, other_names, settings.timeout, allow)
    except ConfigError as error:
        raise config.error([Problem(("model",), str(error))]) from None
