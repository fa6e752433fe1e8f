"""The folder that `capgate certs` keeps.

ca.pem, ca.key          the CA
NAME.pem, NAME.key      a certificate and its key
issued/SERIAL.pem       every certificate that the CA has signed
issued/SERIAL.path      where it was written, relative to this folder
revoked/SERIAL.pem      those that were revoked from here
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography import x509

from authz.formats.certificates import CertificateAuthority, Peer, parse_peer
from authz.formats.ijson import JsonObject
from authz.formats.roles import Role
from authz.formats.times import format_time
from authz.system import platform
from authz.system.files import refuse_to_overwrite, write_whole
from authz.system.textfile import read_text
from authz.vocabulary.errors import ConfigError, Refused

_PUBLIC = 0o644
NAME_THE_CA = "Name the CA's folder with --dir. If there is no CA yet, make one with `capgate certs init`."


@dataclass(frozen=True)
class Certificate:
    path: Path
    pem: bytes
    peer: Peer

    @classmethod
    def read(cls, path: Path) -> Self:
        pem = read_text(path).encode()
        if b"-----BEGIN CERTIFICATE-----" not in pem:
            raise ConfigError(f"{path}: holds no certificate in PEM form. Name the .pem file, not the key.")
        with _explained(f"{path}: not a certificate of a Capgate role: "):
            return cls(path, pem, parse_peer(pem))

    @cached_property
    def public_key(self) -> object:
        return x509.load_pem_x509_certificate(self.pem).public_key()

    @property
    def expired(self) -> bool:
        return self.peer.expires < time.time()


class CertificateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ca_cert, self.ca_key = path / "ca.pem", path / "ca.key"

    def create_authority(self, domain: str) -> None:
        refuse_to_overwrite(self.ca_cert, self.ca_key, advice="For a new CA, name another folder with --dir.")
        with _explained():
            authority = CertificateAuthority.create(domain)
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self.path.iterdir()):
                (self.path / ".gitignore").write_text("*\n")
            platform.write_private(self.ca_key, authority.key)
        write_whole(self.ca_cert, authority.cert, _PUBLIC)

    def issue(
        self, role: Role, names: Sequence[str], hosts: Sequence[str], seconds: int, stem: Path | None
    ) -> tuple[Certificate, Path]:
        """The certificate, and the path of its key."""
        with _explained():
            issued = self._authority.issue(role, names, hosts, seconds)
        stem = stem or self._stem_for(role, names)
        cert_path, key_path = Path(f"{stem}.pem"), Path(f"{stem}.key")
        refuse_to_overwrite(cert_path, key_path, advice="Use `capgate certs renew`, or another name with --out.")
        with _explained():
            platform.write_private(key_path, issued.key)
        return self._record(cert_path, issued.cert, _PUBLIC), key_path

    def renew(self, certificate: Certificate, seconds: int) -> Certificate:
        if self.state(certificate) == "revoked":
            raise Refused(f"{certificate.path} was revoked. Issue a new one, which gets a new key.")
        if b"PRIVATE KEY-----" in certificate.pem:
            raise ConfigError(f"{certificate.path} holds a key too, which renewing would lose. Keep the two apart.")
        with _explained(f"{certificate.path}: "):
            renewed = self._authority.renew(certificate.pem, seconds)
        if certificate.path.parent != self.path / "issued":
            return self._record(certificate.path, renewed, certificate.path.stat().st_mode & 0o777)
        # Its file was not found, so the renewal is written into this folder, and its holder must fetch it.
        identity = certificate.peer.identity
        stem = self._stem_for(identity.role, identity.names)
        return self._record(Path(f"{stem}-{certificate.peer.serial[:8]}.pem"), renewed, _PUBLIC)

    def renewable(self) -> list[Certificate]:
        """Every file that this CA has written and not revoked, wherever it is.

        For a key whose file is not to be found, it is the ledger's newest certificate, unless that has expired.
        """
        _ = self._authority  # A holder's folder has ca.pem too, and would seem to have nothing due.
        files = {each.path.resolve(): each for each in self.current()}
        for each in self.issued:
            if (file := self._file_of(each)) and file.public_key == each.public_key:
                files.setdefault(file.path.resolve(), file)
        found = list(files.values())
        for each in reversed(self.issued):
            if not each.expired and all(each.public_key != other.public_key for other in found):
                found.append(each)
        return [each for each in found if self.state(each) != "revoked"]

    def current(self) -> list[Certificate]:
        """The certificates that stand in the folder itself."""
        return [Certificate.read(path) for path in sorted(self.path.glob("*.pem")) if path != self.ca_cert]

    @cached_property
    def issued(self) -> list[Certificate]:
        return sorted(self._ledger("issued"), key=lambda each: (each.peer.identity.uri, each.peer.expires))

    def sharing_key_with(self, serial: str) -> list[Certificate]:
        """A certificate and its renewals, earlier and later. Empty if it was not issued here."""
        keys = [each.public_key for each in self.issued if each.peer.serial == serial]
        return [each for each in self.issued if each.public_key in keys]

    def mark_revoked(self, certificate: Certificate) -> None:
        self._enter("revoked", certificate)

    def state(self, certificate: Certificate) -> str:
        if any(certificate.public_key == each.public_key for each in self._revoked):
            return "revoked"
        return "expired" if certificate.expired else "active"

    def describe(self, certificate: Certificate) -> JsonObject:
        peer, file = certificate.peer, self._file_of(certificate)
        return {
            "serial": peer.serial,
            "role": peer.identity.role.value,
            "names": list(peer.identity.names),
            "hosts": list(peer.hosts),
            "expires": format_time(peer.expires),
            "state": self.state(certificate),
            "renewed": bool(file and file.public_key == certificate.public_key and file.peer.serial != peer.serial),
            "file": str(certificate.path),
        }

    @cached_property
    def _revoked(self) -> list[Certificate]:
        return self._ledger("revoked")

    @cached_property
    def _authority(self) -> CertificateAuthority:
        if not self.ca_key.exists():
            raise ConfigError(f"{self.ca_key}: no such file. {NAME_THE_CA}")
        with _explained(f"{self.path}: the CA cannot be used: "):
            return CertificateAuthority(read_text(self.ca_cert).encode(), read_text(self.ca_key).encode())

    def _stem_for(self, role: Role, names: Sequence[str]) -> Path:
        return self.path / re.sub(r"[^\w@.-]+", "_", "-".join(dict.fromkeys([role, *names])))[:60]

    def _file_of(self, issued: Certificate) -> Certificate | None:
        try:
            relative = os.fsdecode(issued.path.with_suffix(".path").read_bytes())
            return Certificate.read((self.path / relative).resolve())
        except (OSError, ConfigError):
            return None

    def _ledger(self, name: str) -> list[Certificate]:
        return [Certificate.read(path) for path in (self.path / name).glob("*.pem")]

    def _record(self, path: Path, pem: bytes, mode: int) -> Certificate:
        # The ledger is written first, because a revocation would miss a certificate that it lacks.
        certificate = Certificate(path, pem, parse_peer(pem))
        self._enter("issued", certificate)
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            relative = os.path.relpath(path.resolve(), self.path.resolve())
            write_whole(self.path / "issued" / f"{certificate.peer.serial}.path", os.fsencode(relative), _PUBLIC)
        write_whole(path, pem, mode)
        return certificate

    def _enter(self, ledger: str, certificate: Certificate) -> None:
        with _explained():
            (self.path / ledger).mkdir(exist_ok=True)
        write_whole(self.path / ledger / f"{certificate.peer.serial}.pem", certificate.pem, _PUBLIC)


@contextmanager
def _explained(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"{prefix}{error}") from None
    except OSError as error:
        raise ConfigError(f"{error.filename}: cannot be written: {error.strerror}. Check the folder.") from None
