"""Keys in HashiCorp Vault's Transit engine. Each version of one Transit key is a signing key, and none leaves Vault."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hvac
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, VaultError

from authz.config.file import Config
from authz.formats.text import quoted
from authz.system.textfile import read_text
from authz.token.keys import base64url
from authz.vocabulary.errors import ConfigError, NotPermitted, Unavailable
from launcher.signers import VaultSettings

_TIMEOUT_SECONDS = 5
_KEY_TYPE = "ed25519"


class VaultTransit:
    def __init__(self, config: Config, settings: VaultSettings) -> None:
        address = config.expand(settings.address)
        self._key = {"name": config.expand(settings.key), "mount_point": config.expand(settings.mount)}
        self.place = f"Vault at {address} ({self._key['mount_point']}/keys/{self._key['name']})"
        self._token_file = config.resolve(config.expand(settings.token_file)) if settings.token_file else None
        self._token = "" if self._token_file else config.expand(settings.token)
        self._client = hvac.Client(
            url=address,
            token="",
            namespace=settings.namespace and config.expand(settings.namespace),
            verify=str(config.resolve(config.expand(settings.ca))) if settings.ca else None,
            timeout=_TIMEOUT_SECONDS,
        )
        self._client.adapter.session.trust_env = False  # A proxy that is set for other traffic gets no Vault token.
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
        token = (read_text(self._token_file) if self._token_file else self._token).strip()
        # Checked here, since the HTTP library's own complaint would quote it.
        if not (token and token.isascii() and token.isprintable()):
            raise ConfigError(
                "The Vault token is not one line of ASCII. Check `token` or `token_file` in `signer.vault`."
            )
        self._client.token = token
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
