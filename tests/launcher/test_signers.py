"""The key folder and Vault Transit, behind their one interface."""

import asyncio
import base64
import json
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from authz.config.file import Config
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import CapgateError, ConfigError, NotPermitted, Unavailable
from authz.vocabulary.ids import new_id
from launcher.signers import open_signer
from tests.launcher.support import HANDBOOK, Host
from tests.support.programs import ROOT, free_port
from tests.support.tokens import kid_of
from tests.support.waiting import eventually


def signer_with(folder, /, **settings):
    (folder / "capgate.yaml").write_text(json.dumps({"version": 1, "signer": settings}))
    return open_signer(Config(folder / "capgate.yaml"))


def in_vault(vault, **settings):
    return {"vault": {"address": vault.url, "token": "root", "key": new_id("key")} | settings}


def check_signs_with_each_key(folder, settings):
    made = [signer_with(folder, **settings).create() for _ in range(2)]
    other_process = signer_with(folder, **settings)
    assert len(set(made)) == 2
    assert not other_process.holds("A" * 43)
    for x in made:
        assert other_process.holds(x)
        Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(x + "=")).verify(other_process.sign(x, b"m"), b"m")


def test_a_key_folder_signs_with_each_of_its_keys_and_keeps_them_private(tmp_path):
    check_signs_with_each_key(tmp_path, {"folder": "my keys"})
    folder = tmp_path / "my keys"
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]


async def test_vault_signs_with_each_of_its_keys(tmp_path, vault):
    check_signs_with_each_key(tmp_path, in_vault(vault))


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda file: file.chmod(0o640), "chmod 600"),
        (lambda file: file.parent.chmod(0o755), "chmod 700"),
        (lambda file: file.write_text(""), "damaged"),
        (lambda file: file.write_text("[]"), "damaged"),
        (lambda file: file.write_text(json.dumps({"version": 1, "jwk": {"d": "A" * 43}})), "damaged"),
        (lambda file: file.write_text('{"version": 2}'), "Upgrade Capgate"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_key_that_is_exposed_or_damaged_is_refused(tmp_path, spoil, advice):
    signer = signer_with(tmp_path)
    x = signer.create()
    spoil(next((tmp_path / ".capgate" / "keys").iterdir()))
    with pytest.raises(ConfigError, match=advice):
        signer.sign(x, b"m")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folder": "a", "vault": {"address": "http://127.0.0.1:1"}}, "not both"),
        ({"isuer": "a"}, 'Did you mean "issuer"'),
        ({"vault": {"token": "t"}}, '"address" is required'),
        ({"vault": {"address": "http://127.0.0.1:1", "token": "${NO_SUCH_VARIABLE}"}}, "is not set"),
    ],
)
def test_a_mistake_in_the_signer_section_is_named(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        signer_with(tmp_path, **settings)


async def test_each_vault_failure_names_its_fix_and_never_the_token(tmp_path, vault):
    vault.secrets.transit.create_key("for-encryption")
    for settings, kind, advice in [
        ({"token": "wrong-s3cret"}, NotPermitted, "refused the token"),
        ({"token": "two\nlines-s3cret"}, ConfigError, "one line"),
        ({"mount": "nowhere"}, ConfigError, "Transit engine is enabled"),
        ({"key": "for-encryption"}, ConfigError, "not a plain ed25519 key"),
        ({"address": f"http://127.0.0.1:{free_port()}"}, Unavailable, "Check that it runs"),
    ]:
        with pytest.raises(CapgateError, match=advice) as raised:
            signer_with(tmp_path, **in_vault(vault, **settings)).create()
        assert raised.type is kind
        assert "s3cret" not in str(raised.value)


async def test_a_periodic_vault_token_is_renewed_while_nothing_is_signed(tmp_path, vault):
    # The period is long enough for a busy machine, and short enough to see a second renewal.
    token = vault.auth.token.create(period="9s")["auth"]["client_token"]
    signer = signer_with(tmp_path, **in_vault(vault, token=token))
    first = await eventually(lambda: vault.auth.token.lookup(token)["data"].get("last_renewal_time"))
    await eventually(lambda: vault.auth.token.lookup(token)["data"]["last_renewal_time"] > first)
    assert signer.holds(signer.create())


async def test_a_fleet_on_vault_holds_no_key_and_follows_rotation_and_revocation(shared, tmp_path, vault):
    documented_policy = re.search(r"```hcl\n(.*?)```", (ROOT / "docs" / "credentials.md").read_text(), re.DOTALL)[1]
    vault.sys.create_or_update_policy("launcher", documented_policy)
    (tmp_path / "token").write_text(vault.auth.token.create(policies=["launcher"])["auth"]["client_token"] + "\n")
    settings = {"address": vault.url, "token_file": "../token"}
    one, two = (Host.create(tmp_path / name, shared.connection, "fleet", vault=settings) for name in "ab")

    first, same = await asyncio.gather(one.ring().signing_key(), two.ring().signing_key())
    assert first.kid == same.kid
    async with one.session() as live:
        rotated = await two.cli_json("keys", "rotate")
        async with live.delegate() as later:
            assert kid_of(await later.token()) == rotated["kid"] != first.kid
        assert (await live.call_tool("read_document", HANDBOOK)).effect == "allow"

        await two.revoke(pb.TARGET_KEY, first.kid)
        await two.revoke(pb.TARGET_KEY, rotated["kid"])
        assert (await live.call_tool("read_document", HANDBOOK)).effect == "allow"
        assert (await one.key_states())[kid_of(await live.token())] == "active"
    assert not one.key_folder.exists() and not two.key_folder.exists()
