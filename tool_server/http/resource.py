"""What tells a stock MCP client where to sign in: the metadata of a protected resource (RFC 9728)."""

from urllib.parse import urlsplit

from authz.config.file import Config
from authz.identity.settings import identity_settings, is_secure_url
from authz.vocabulary.errors import Problem
from tool_server.http.settings import SignInSettings

_WELL_KNOWN = "/.well-known/oauth-protected-resource"


class ProtectedResource:
    def __init__(self, config: Config, written: SignInSettings) -> None:
        self.settings = settings = _expanded(config, written)
        url = urlsplit(settings.resource)
        path = _WELL_KNOWN + ("" if url.path == "/" else url.path)
        self.metadata_paths = {path, _WELL_KNOWN}
        self.metadata = {
            "resource": settings.resource,
            "authorization_servers": [identity_settings(config).issuer],
            "bearer_methods_supported": ["header"],
        }
        self.challenge = {"resource_metadata": f"{url.scheme}://{url.netloc}{path}"}
        """The parameters to add to `WWW-Authenticate`."""
        if settings.scopes:
            self.metadata["scopes_supported"] = settings.scopes
            self.challenge["scope"] = " ".join(settings.scopes)


def _expanded(config: Config, written: SignInSettings) -> SignInSettings:
    values = {name: config.expand(value).strip() for name, value in written if isinstance(value, str)}
    for name in ("resource", "launcher"):
        url = values[name]
        if not (is_secure_url(url) and url.isascii() and url.isprintable() and set(url).isdisjoint(' "\\?#@')):
            message = "Write an https URL, or an http URL on loopback, with no user, query or fragment."
            raise config.error([Problem(("http", "oauth", name), message)])
    if "ca" in values:
        values["ca"] = str(config.resolve(values["ca"]))
    return written.model_copy(update=values)
