"""The OAuth settings of a client's entry, in Capgate's terms."""

from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import ConfigError
from capgate.setup.dialects import Dialect

# By the clients' key, in lower case and without underscores.
_SETTINGS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "issuer": "issuer",
    "scope": "scopes",
    "scopes": "scopes",
    "redirecturi": "redirect_uri",
    "callbackurl": "redirect_uri",
}


def oauth_settings(entry: JsonObject, dialect: Dialect) -> tuple[JsonObject | None, list[str]]:
    """What goes under `oauth`, or None if the entry asks for no login, and the keys that have no place there."""
    if entry.get("authProviderType", "dynamic_discovery") != "dynamic_discovery":
        raise ConfigError("It signs in with Google's credentials. Add it by hand, with a `credentials:` program.")
    written = entry.get("oauth", True if "scopes" in entry else None)
    if written in (None, False, "none") or (isinstance(written, dict) and written.get("enabled") is False):
        return None, []
    if written in (True, "oauth"):
        written = {}
    if not isinstance(written, dict):
        raise ConfigError('Its "oauth" or "auth" is of a kind that Capgate does not know. Add it by hand.')
    settings: JsonObject = {}
    ignored = []
    for key, value in ({"scopes": entry.get("scopes")} | written).items():
        plain = key.lower().replace("_", "")
        if plain == "callbackport":
            settings.setdefault("redirect_uri", dialect.redirect_uri.format(port=value))
        elif plain not in _SETTINGS:
            ignored += [f"oauth.{key}"] if key != "enabled" else []
        elif value:
            settings[_SETTINGS[plain]] = value
    if isinstance(settings.get("scopes"), str):
        settings["scopes"] = settings["scopes"].split()
    return settings, ignored
