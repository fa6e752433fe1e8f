"""Keys in HashiCorp Vault's Transit engine. Each version of one Transit key is a signing key, and none leaves Vault."""

import base64
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import hvac
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, VaultError

from authz.config.file import Config
from authz.formats.text import quoted
from authz.system.textfile import read_text
from authz.token.keys import base64url
from authz.vocabulary.errors import CapgateError, ConfigError, NotPermitted, Unavailable
from launcher.signers import VaultSettings

_TIMEOUT_SECONDS = 5
_LOOKUP_SECONDS = 300
_KEY_TYPE = "ed25519"


class VaultTransit:
    def __init__(self, config: Config, settings: VaultSettings) -> None:
        address = config.expand(settings.address)
        self._key = {"name": config.expand(settings.key), "mount_point": config.expand(settings.mount)}
        self.place = f"Vault at {address} ({self._key['mount_point']}/keys/{self._key['name']})"
        token_file = config.resolve(config.expand(settings.token_file)) if settings.token_file else None
        self._token = partial(_read_token, token_file or config.expand(settings.token))
        new_client = partial(
            _new_client,
            url=address,
            namespace=settings.namespace and config.expand(settings.namespace),
            verify=str(config.resolve(config.expand(settings.ca))) if settings.ca else None,
        )
        self._client = new_client()
        unused = threading.Event()
        weakref.finalize(self, unused.set)
        threading.Thread(target=_keep_renewed, args=(new_client(), self._token, unused), daemon=True).start()
        self._versions: dict[str, int] = {}

    def create(self) -> str:
        existed = bool(self._read_versions())
        with self._transit() as transit:
            if existed:
                transit.rotate_key(**self._key)
            else:
                transit.create_key(**self._key, key_type=_KEY_TYPE)
        versions = self._read_versions()
        return max(versions, key=versions.__getitem__)

    def holds(self, x: str) -> bool:
        return x in self._versions or x in self._read_versions()

    def sign(self, x: str, message: bytes) -> bytes:
        with self._transit() as transit:
            encoded = base64.b64encode(message).decode()
            answer = transit.sign_data(**self._key, hash_input=encoded, key_version=self._versions[x])
            return base64.b64decode(answer["data"]["signature"].rpartition(":")[2])

    def discard(self, x: str) -> None:
        """Old versions stay: trimming them takes rights that a launcher should not have."""

    def _read_versions(self) -> dict[str, int]:
        with self._transit() as transit:
            try:
                key = transit.read_key(**self._key)["data"]
            except InvalidPath:
                return {}
            if key["type"] != _KEY_TYPE or key["derived"]:
                raise ConfigError(f"{self.place} is not a plain {_KEY_TYPE} key. Name another in `signer.vault.key`.")
            self._versions = {
                base64url(base64.b64decode(version["public_key"])): int(number)
                for number, version in key["keys"].items()
            }
        return self._versions

    @contextmanager
    def _transit(self) -> Iterator[Any]:
        self._client.token = self._token()
        try:
            yield self._client.secrets.transit
        except Forbidden:
            raise NotPermitted(
                f"{self.place} refused the token. Check that it is valid, and that its policy covers this key."
            ) from None
        except (InvalidPath, InvalidRequest) as error:
            raise ConfigError(
                f"{self.place} answered {quoted(error.errors, 200)}. Check `mount` and `key` in `signer.vault`, "
                "and that the Transit engine is enabled."
            ) from None
        except (VaultError, OSError, ValueError, KeyError, TypeError) as error:
            raise Unavailable(
                f"{self.place} gave no usable answer: {quoted(str(error), 300)}. "
                "Check that it runs and is unsealed, and `address` and `ca` in `signer.vault`."
            ) from None


def _new_client(**options: Any) -> hvac.Client:
    client = hvac.Client(token="", timeout=_TIMEOUT_SECONDS, **options)
    client.adapter.session.trust_env = False  # A proxy that is set for other traffic gets no Vault token.
    return client


def _read_token(source: Path | str) -> str:
    token = (read_text(source) if isinstance(source, Path) else source).strip()
    # Checked here, since the HTTP library's own complaint would quote it.
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError("The Vault token is not one line of ASCII. Check `token` or `token_file` in `signer.vault`.")
    return token


def _keep_renewed(client: hvac.Client, token: Callable[[], str], unused: threading.Event) -> None:
    """A periodic token lapses unless it is renewed in each period, also while nothing is signed."""
    pause: float = 0
    while not unused.wait(pause):
        try:
            client.token = token()
            period = client.auth.token.lookup_self()["data"].get("period")
            if period:
                client.auth.token.renew_self()
            pause = min(period / 3, _LOOKUP_SECONDS) if period else _LOOKUP_SECONDS
        except (CapgateError, VaultError, OSError, ValueError, KeyError, TypeError):
            # The next signature reports what is wrong with Vault or the token.
            pause = pause or _TIMEOUT_SECONDS
