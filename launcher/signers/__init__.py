"""The `signer:` section: this issuer's name, and where its private keys are."""

from typing import Annotated, Protocol, Self

from pydantic import Field, model_validator

from authz.config.file import Config
from authz.config.model import Model, Text
from authz.token.claims import DEFAULT_ISSUER
from authz.vocabulary import limits
from authz.vocabulary.errors import Problem


class Signer(Protocol):
    """Holds Ed25519 keys, each named by its public half `x`. Which of them is active, only authz knows.

    The methods block, and raise CapgateError.
    """

    place: str
    """Where the keys are, for messages."""

    def create(self) -> str:
        """Makes a key, durably, and gives its `x`."""

    def holds(self, x: str) -> bool: ...

    def sign(self, x: str, message: bytes) -> bytes: ...

    def discard(self, x: str) -> None:
        """Forgets a key that can never sign again, if it can."""


class VaultSettings(Model):
    address: Text
    token: Text = "${VAULT_TOKEN}"
    token_file: Text | None = None
    """Read before each request, so that Vault Agent can replace it."""
    key: Text = "capgate"
    mount: Text = "transit"
    namespace: Text | None = None
    ca: Text | None = None

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        if {"token", "token_file"} <= self.model_fields_set:
            raise ValueError("Set `token` or `token_file`, not both.")
        return self


class SignerSettings(Model):
    issuer: Annotated[Text, Field(max_length=limits.NAME_CHARACTERS)] = DEFAULT_ISSUER
    folder: Text | None = None
    """The default is `keys` in the state folder."""
    vault: VaultSettings | None = None

    @model_validator(mode="after")
    def _one_signer(self) -> Self:
        if self.folder and self.vault:
            raise ValueError("Set `folder` or `vault`, not both.")
        return self


def signer_settings(config: Config) -> SignerSettings:
    return config.section("signer", SignerSettings)


def issuer_name(config: Config) -> str:
    return config.expand(signer_settings(config).issuer)


def open_signer(config: Config) -> Signer:
    settings = signer_settings(config)
    if settings.vault is None:
        from launcher.signers.folder import KeyFolder

        folder = config.resolve(config.expand(settings.folder)) if settings.folder else config.state_folder() / "keys"
        return KeyFolder(folder)
    try:
        from launcher.signers.vault import VaultTransit
    except ModuleNotFoundError:
        message = "Vault needs an extra package. Run: pip install 'capgate[vault]'"
        raise config.error([Problem(("signer", "vault"), message)]) from None
    return VaultTransit(config, settings.vault)
