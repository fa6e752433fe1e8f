"""The authz process of an embedded set-up: `python -m authz.server.embedded CONFIG [PREDECESSOR]`.

It prints its private endpoint, or its error, as one line of JSON, and serves until stdin is closed.
PREDECESSOR is the endpoint of a process that died. This one takes its place, so that its clients simply reconnect.
"""

import asyncio
import json
import logging
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from authz.client.connection import Endpoint, TlsFiles
from authz.config.file import Config
from authz.formats.roles import Role
from authz.server.admission import local_caller
from authz.server.assembly import assembled
from authz.server.listening import listen_on_socket, listen_on_tcp
from authz.system import platform
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError

_MAX_SOCKET_PATH_BYTES = 100


async def serve(config: Config, folder: Path, predecessor: Endpoint | None) -> None:
    async with assembled(config, local_caller) as service:
        socket = folder / "authz.sock"
        if predecessor and predecessor.tls:
            listen_on_tcp(service.server, predecessor.addresses[0], _tls_files(folder, Role.AUTHZ))
            endpoint = predecessor
        elif platform.WINDOWS or len(bytes(socket)) > _MAX_SOCKET_PATH_BYTES:
            own, clients = _throwaway_certificates(folder)
            endpoint = Endpoint((f"127.0.0.1:{listen_on_tcp(service.server, '127.0.0.1:0', own)}",), clients)
        else:
            listen_on_socket(service.server, socket)
            endpoint = Endpoint((f"unix:{socket}",))
        await service.server.start()
        print(endpoint.to_json(), flush=True)
        await _stdin_closed()


def _throwaway_certificates(folder: Path) -> tuple[TlsFiles, TlsFiles]:
    """The service's and its client's. The CA's key is never written, so there can be no third."""
    from authz.formats.certificates import CertificateAuthority

    authority = CertificateAuthority.create()
    platform.write_private(folder / "ca.pem", authority.cert)

    def issue(role: Role, hosts: list[str]) -> TlsFiles:
        files = _tls_files(folder, role)
        issued = authority.issue(role, ["embedded"], hosts=hosts, seconds=365 * limits.DAY)
        platform.write_private(files.cert, issued.cert)
        platform.write_private(files.key, issued.key)
        return files

    return issue(Role.AUTHZ, ["127.0.0.1"]), issue(Role.ADMIN, [])


def _tls_files(folder: Path, role: Role) -> TlsFiles:
    return TlsFiles(folder / "ca.pem", folder / f"{role}.pem", folder / f"{role}.key")


def _folder_of(endpoint: Endpoint) -> Path:
    return (endpoint.tls.ca if endpoint.tls else Path(endpoint.addresses[0].removeprefix("unix:"))).parent


async def _stdin_closed() -> None:
    loop, closed = asyncio.get_running_loop(), asyncio.Event()

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        loop.call_soon_threadsafe(closed.set)

    threading.Thread(target=watch, daemon=True).start()
    await closed.wait()


def main() -> None:
    logging.basicConfig(format="capgate authz: %(message)s")
    try:
        if sys.argv[2:]:
            # After a failure the folder stays, for the next attempt.
            predecessor = Endpoint.from_json(sys.argv[2])
            platform.run(serve(Config(sys.argv[1]), _folder_of(predecessor), predecessor))
            shutil.rmtree(_folder_of(predecessor), ignore_errors=True)
        else:
            with tempfile.TemporaryDirectory(prefix="capgate-") as folder:
                platform.run(serve(Config(sys.argv[1]), Path(folder), None))
    except CapgateError as error:
        print(json.dumps({"error": {"message": str(error), "exit_code": error.exit_code}}), flush=True)
    except BrokenPipeError:
        os._exit(0)  # Whoever started us has gone, and has no use for an endpoint.


if __name__ == "__main__":
    main()
