"""What a process can tell from its own certificate, before authz refuses it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from authz.client.connection import Endpoint, TlsFiles
from authz.formats.roles import Role
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError

if TYPE_CHECKING:
    from authz.formats.certificates import Peer


def own_certificate(tls: TlsFiles) -> "Peer":
    from authz.formats.certificates import parse_peer

    _, pem, _ = tls.read()
    tls.check()
    try:
        return parse_peer(pem)
    except ValueError as error:
        raise ConfigError(f"{tls.cert} gives no role. {error}") from None


def require_servers_named(endpoint: Endpoint, servers: Iterable[str]) -> None:
    """authz grants a tool server nothing of a server that its certificate does not name."""
    if endpoint.tls is None:
        return
    identity = own_certificate(endpoint.tls).identity
    unnamed = [name for name in servers if name not in identity.names]
    if identity.role == Role.TOOL_SERVER and unnamed:
        raise ConfigError(
            f"The certificate {endpoint.tls.cert} does not name {', '.join(map(quoted, unnamed))} under `servers:`, "
            "so authz would refuse every call there. Remove that from the config, or use a new certificate: "
            f"capgate certs issue tool-server {' '.join([*identity.names, *unnamed])}"
        )
