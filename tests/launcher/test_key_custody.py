"""authz cannot mint: it is sent no private key, loads nothing that holds one, and its public keys sign nothing."""

import asyncio
import base64
import json
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from authz.token.keys import base64url
from authz.v1 import decision_pb2, operator_pb2
from tests.launcher.support import HANDBOOK
from tests.support.tokens import claims_of, kid_of


@asynccontextmanager
async def tapped(host):
    """Points the host's config at a relay to authz, and gives what each connection has sent through that."""
    [address], sent = host.connection.endpoint.addresses, []

    async def copy(reader, writer, kept):
        with closing(writer):
            while data := await reader.read(65536):
                kept += data
                writer.write(data)

    async def relay(from_host, to_host):
        from_authz, to_authz = await asyncio.open_unix_connection(address.removeprefix("unix:"))
        sent.append(kept := bytearray())
        copies = (copy(from_host, to_authz, kept), copy(from_authz, to_host, bytearray()))
        await asyncio.gather(*copies, return_exceptions=True)

    with TemporaryDirectory() as folder:
        socket = Path(folder, "tap.sock")
        with closing(await asyncio.start_unix_server(relay, socket)):
            host.config.write_text(host.config.read_text().replace(address, f"unix:{socket}"))
            yield sent


def bytes_of(jwk_field):
    return base64.urlsafe_b64decode(jwk_field + "=")


def spellings(secret):
    return secret, secret.hex().encode(), base64url(secret).encode(), base64.b64encode(secret).rstrip(b"=")


async def test_invariant_authz_cannot_mint_it_is_sent_no_private_key_and_keeps_no_token(host, shared):
    async with tapped(host) as connections, host.session() as session:
        await session.call_tool("read_document", HANDBOOK)
        await host.cli("keys", "rotate")
        token = await session.token()
        await session.call_tool("read_document", HANDBOOK)
    sent = b"".join(connections)
    stored = b"".join(file.read_bytes() for file in shared.config.state_path.rglob("*") if file.is_file())

    keys = [json.loads(file.read_text())["jwk"] for file in host.key_folder.iterdir()]
    assert len(keys) == 2
    for key in keys:
        assert key["x"].encode() in sent and key["x"].encode() in stored
        assert not any(spelling in sent or spelling in stored for spelling in spellings(bytes_of(key["d"])))
    signature = token.rpartition(".")[2].encode()
    assert signature in sent and signature not in stored


def test_invariant_authz_cannot_mint_no_answer_of_its_has_a_token():
    services = [each for pb in (decision_pb2, operator_pb2) for each in pb.DESCRIPTOR.services_by_name.values()]
    fields = {field.name for service in services for method in service.methods for field in method.output_type.fields}
    assert "token_expires" in fields and "token" not in fields


def test_invariant_authz_cannot_mint_its_process_loads_no_signer(project):
    """Embedded, the key folder lies beside the store."""
    command = [sys.executable, "-X", "importtime", "-m", "authz.server.embedded", project / "capgate.yaml"]
    served = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in served.stderr.splitlines()}
    assert "addresses" in json.loads(served.stdout)
    assert "authz.token.verify" in loaded
    assert not [name for name in loaded if name.startswith(("launcher", "hvac"))]


@pytest.mark.parametrize(
    ("algorithm", "key_from"),
    [("EdDSA", Ed25519PrivateKey.from_private_bytes), ("HS256", bytes), ("none", lambda _: None)],
)
async def test_invariant_authz_cannot_mint_with_the_public_key_that_it_holds(host, algorithm, key_from):
    async with host.session() as session:
        token, public = await session.token(), (await host.ring().signing_key()).x
        header = {"typ": "capgate+jwt", "kid": kid_of(token)}
        remade = jwt.encode(claims_of(token), key_from(bytes_of(public)), algorithm, header)
        assert (await host.verdict(token), await host.verdict(remade)) == ("allowed", "token_invalid")
