"""Where the service listens: TCP under mutual TLS, or a Unix socket that only its owner can open."""

import logging
import os
from pathlib import Path
from typing import Any

import grpc

from authz.client.connection import TlsFiles
from authz.system import platform
from authz.vocabulary.errors import ConfigError, Refused

log = logging.getLogger("capgate.authz")


def listen_on_socket(server: grpc.aio.Server, path: Path) -> None:
    # gRPC would take over a socket that is in use. The lock is held until this process ends.
    try:
        if not platform.try_lock(os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)):
            raise Refused(f"Another authz listens on {path}. Stop it, or choose another path.")
    except OSError as error:
        raise ConfigError(f"Cannot listen on {path}: {error.strerror}. Check that its folder exists.") from None
    umask = os.umask(0o177)
    try:
        server.add_insecure_port(f"unix:{path}")
    except RuntimeError:
        raise ConfigError(f"Cannot listen on {path}. A socket's path has at most 100 characters.") from None
    finally:
        os.umask(umask)


def listen_on_tcp(server: grpc.aio.Server, address: str, tls: TlsFiles) -> int:
    """Returns the port. Renewed certificates are taken up at the next handshake."""
    stamp = tls.stamp()

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal stamp
        if (latest := tls.stamp()) == stamp:
            return None
        try:
            configuration = _configuration(tls)
        except ConfigError as error:
            log.warning("The earlier certificate stays in use. %s", error)  # Its files may be half replaced.
            return None
        stamp = latest
        return configuration

    # The stubs do not know that None means: keep the present one.
    fetch: Any = renewed
    credentials = grpc.dynamic_ssl_server_credentials(_configuration(tls), fetch, require_client_authentication=True)
    try:
        return server.add_secure_port(address, credentials)
    except RuntimeError:
        raise Refused(f"Cannot listen on {address}. Stop what listens there, or choose another port.") from None


def _configuration(tls: TlsFiles) -> grpc.ServerCertificateConfiguration:
    ca, cert, key = tls.read()
    tls.check()
    return grpc.ssl_server_certificate_configuration([(key, cert)], ca)
