"""Where the SDK keeps one server's OAuth tokens: a private file in the state folder, which all processes share."""

import json
import time
from typing import Any

from mcp.client.oauth import OAuthUnavailableError, StoreKey

from authz.config.file import Config
from authz.system.files import writing_to, written_whole
from authz.vocabulary.errors import ConfigError
from tool_server.files.lock import file_lock

VERSION = 1


class LoginStore:
    """The SDK builds its lock around a refresh on `compare_and_set`, so that a refresh token is used only once."""

    def __init__(self, config: Config, server: str) -> None:
        self._config = config
        self._server = server
        self.path = config.state_path / "logins" / f"{server}.json"

    async def get(self, key: StoreKey, /) -> str | None:
        value: str | None = self._read().get(str(key), {}).get("value")
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        try:
            self._config.state_folder()
            with writing_to(self.path):
                self.path.parent.mkdir(mode=0o700, exist_ok=True)
            async with file_lock(self.path.with_suffix(".lock"), shared=False):
                entries = self._read()
                if entries.pop(str(key), {}).get("value") != expected:
                    return False
                if value is not None:
                    entries[str(key)] = {"value": value, "expires": ttl and time.time() + ttl}
                with written_whole(self.path) as file:
                    file.write(json.dumps({"version": VERSION, "entries": entries}).encode())
        except ConfigError as error:
            raise OAuthUnavailableError(str(error)) from None
        return True

    def delete(self) -> None:
        with writing_to(self.path):
            self.path.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["version"] > VERSION:
                raise ConfigError(f"{self.path} is from a newer release. Upgrade Capgate.")
            now = time.time()
            return {key: entry for key, entry in stored["entries"].items() if (entry["expires"] or now) >= now}
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be read: {error.strerror}. Check its owner.") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConfigError(f"{self.path} is damaged. Delete it, and run `capgate login {self._server}`.") from None
