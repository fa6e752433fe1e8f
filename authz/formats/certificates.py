"""Certificates for mutual TLS: reading one, and a small CA that issues them."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from authz.formats.roles import DEFAULT_DOMAIN, Identity, Role, check_domain
from authz.formats.text import quoted
from authz.vocabulary import limits

AUTHORITY_SECONDS = 3650 * limits.DAY
CERTIFICATE_SECONDS = 90 * limits.DAY
_BACKDATING = timedelta(minutes=5)
"""A new certificate must work at once on a host whose clock is behind."""

_DNS_NAME = re.compile(r"(?:\*\.)?[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*")
_SERIAL = re.compile(r"(?:serial=|0x)?([0-9a-f]{1,64})")


class Peer(NamedTuple):
    """What a certificate says. That it is genuine is for TLS to show."""

    identity: Identity
    serial: str
    expires: float
    hosts: tuple[str, ...]


def parse_peer(pem: bytes) -> Peer:
    """Reads the first certificate. Raises ValueError unless it has exactly one URI name, in our form."""
    certificate = x509.load_pem_x509_certificate(pem)
    uris = _alternative_names(certificate).get_values_for_type(x509.UniformResourceIdentifier)
    if len(uris) != 1:
        raise ValueError(f"The certificate has {len(uris)} URI names. It needs one: spiffe://DOMAIN/ROLE/NAME.")
    hosts = [name for name in _alternative_names(certificate) if isinstance(name, x509.DNSName | x509.IPAddress)]
    return Peer(
        Identity.from_uri(uris[0]),
        serial_of(certificate),
        certificate.not_valid_after_utc.timestamp(),
        tuple(str(host.value) for host in hosts),
    )


def serial_of(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:x}"


def parse_serial(text: str) -> str:
    """Lower-case hex with no leading zeros, from any usual spelling: `0A:1B`, `0x0a1b`, `serial=0A1B`."""
    if not (match := _SERIAL.fullmatch(text.strip().lower().replace(":", ""))):
        raise ValueError(f"{quoted(text)} is not a serial number in hex.")
    return f"{int(match[1], 16):x}"


class Issued(NamedTuple):
    """Both in PEM."""

    cert: bytes
    key: bytes


class CertificateAuthority:
    """A CA, from its certificate and key in PEM. Raises ValueError unless they are a pair that `create` made."""

    def __init__(self, cert: bytes, key: bytes) -> None:
        self.cert, self.key = cert, key
        self._certificate = x509.load_pem_x509_certificate(cert)
        try:
            private = serialization.load_pem_private_key(key, None)
        except TypeError:
            raise ValueError("The CA's key has a passphrase.") from None
        if (
            not isinstance(private, ec.EllipticCurvePrivateKey)
            or private.public_key() != self._certificate.public_key()
        ):
            raise ValueError("The CA's key does not belong to its certificate.")
        self._private = private
        uris = _alternative_names(self._certificate).get_values_for_type(x509.UniformResourceIdentifier)
        self.domain = uris[0].removeprefix("spiffe://") if uris else DEFAULT_DOMAIN

    @classmethod
    def create(cls, domain: str = DEFAULT_DOMAIN) -> Self:
        check_domain(domain)
        key, subject = _new_key(), _subject("Capgate CA")
        certificate = (
            _builder(subject, subject, key.public_key(), AUTHORITY_SECONDS, is_authority=True)
            .add_extension(x509.SubjectAlternativeName([x509.UniformResourceIdentifier(f"spiffe://{domain}")]), False)
            .sign(key, hashes.SHA256())
        )
        return cls(certificate.public_bytes(serialization.Encoding.PEM), _key_pem(key))

    def issue(
        self, role: Role, names: Sequence[str], hosts: Sequence[str] = (), seconds: int = CERTIFICATE_SECONDS
    ) -> Issued:
        """A new key and its certificate. `hosts` are the DNS names and IP addresses that clients dial, for authz."""
        key = _new_key()
        identity = Identity(role, tuple(names), self.domain)
        return Issued(self._sign(identity, hosts, key.public_key(), seconds), _key_pem(key))

    def renew(self, cert: bytes, seconds: int = CERTIFICATE_SECONDS) -> bytes:
        """A later certificate for the same key, so that one file changes and no reader sees half a pair."""
        if not self.has_signed(cert):
            raise ValueError("This CA did not issue the certificate.")
        peer = parse_peer(cert)
        return self._sign(peer.identity, peer.hosts, x509.load_pem_x509_certificate(cert).public_key(), seconds)

    def has_signed(self, cert: bytes) -> bool:
        try:
            x509.load_pem_x509_certificate(cert).verify_directly_issued_by(self._certificate)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True

    def _sign(self, identity: Identity, hosts: Sequence[str], key: CertificatePublicKeyTypes, seconds: int) -> bytes:
        serves = identity.role == Role.AUTHZ
        if serves != bool(hosts):
            raise ValueError("The certificate of authz names the hosts that clients dial, and no other names any.")
        if datetime.now(UTC).timestamp() + seconds > self._certificate.not_valid_after_utc.timestamp():
            raise ValueError(f"The CA ends on {self._certificate.not_valid_after_utc:%Y-%m-%d}, before this would.")
        # A client's certificate cannot pose as the service, nor the service's as a client.
        usage = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
        names = [x509.UniformResourceIdentifier(identity.uri), *map(_host_name, hosts)]
        return (
            _builder(_subject(f"Capgate {identity.role}"), self._certificate.subject, key, seconds, is_authority=False)
            .add_extension(x509.SubjectAlternativeName(names), False)
            .add_extension(x509.ExtendedKeyUsage([usage]), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._private.public_key()), False)
            .sign(self._private, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )


def _builder(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, seconds: int, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + timedelta(seconds=seconds))
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
    )


def _alternative_names(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    try:
        return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return x509.SubjectAlternativeName([])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not _DNS_NAME.fullmatch(host):
            raise ValueError(f"{quoted(host)} is no DNS name or IP address. Leave out any scheme and port.") from None
        return x509.DNSName(host)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
