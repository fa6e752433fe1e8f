"""Private keys as files that only their owner can read."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from authz.system import platform
from authz.token.keys import base64url, public_jwk, thumbprint
from authz.vocabulary.errors import ConfigError

FORMAT_VERSION = 1


class KeyFolder:
    """One file a key: `key-KID.json`, holding `{"version": 1, "jwk": <the private JWK>}`."""

    def __init__(self, folder: Path) -> None:
        self.place = str(folder)
        self._folder = folder

    def create(self) -> str:
        key = Ed25519PrivateKey.generate()
        x = _public_half(key)
        content = {"version": FORMAT_VERSION, "jwk": public_jwk(x) | {"d": base64url(key.private_bytes_raw())}}
        with self._explained():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _require_private(self._folder, "700")
            platform.write_private(self._file(x), json.dumps(content).encode() + b"\n")
        return x

    def holds(self, x: str) -> bool:
        with self._explained():
            return self._file(x).exists()

    def sign(self, x: str, message: bytes) -> bytes:
        file = self._file(x)
        with self._explained():
            _require_private(self._folder, "700")
            _require_private(file, "600")
            key = _parse(file)
        if key is None or _public_half(key) != x:
            raise ConfigError(f"{file}: this key file is damaged. Replace the key with `capgate keys rotate`.")
        return key.sign(message)

    def discard(self, x: str) -> None:
        with self._explained():
            self._file(x).unlink(missing_ok=True)

    def _file(self, x: str) -> Path:
        return self._folder / f"key-{thumbprint(x)}.json"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"{error.filename or self._folder}: {error.strerror}. The key folder must be this user's own; "
                "check `signer.folder`."
            ) from None


def _parse(file: Path) -> Ed25519PrivateKey | None:
    try:
        content = json.loads(file.read_bytes())
        if content["version"] > FORMAT_VERSION:
            raise ConfigError(f"{file}: this key was written by a later release. Upgrade Capgate.")
        return Ed25519PrivateKey.from_private_bytes(base64.urlsafe_b64decode(content["jwk"]["d"] + "="))
    except (ValueError, KeyError, TypeError):
        return None


def _public_half(key: Ed25519PrivateKey) -> str:
    return base64url(key.public_key().public_bytes_raw())


def _require_private(path: Path, mode: str) -> None:
    if platform.others_can_access(path):
        raise ConfigError(
            f"{path}: other users have access, so it is not used for keys. Run `chmod {mode}` on it; "
            "and if someone may have copied a key, `capgate keys revoke`."
        )
