import subprocess

import pytest

from authz.config.file import Config
from launcher.host import start_launcher
from tests.launcher.support import PROFILES, SERVERS, Host
from tests.support.programs import free_port, program
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    """A launcher whose embedded authz stands in for a shared one."""
    config = tmp_path_factory.mktemp("authz") / "capgate.yaml"
    config.write_text(SERVERS + PROFILES)
    async with start_launcher(Config(config)) as launcher:
        await launcher.adopt_config()
        yield launcher


@pytest.fixture
def host(shared, tmp_path):
    return Host.create(tmp_path / "host", shared.connection)


@pytest.fixture
def project(tmp_path):
    """A folder with an embedded set-up that no command has run in."""
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "capgate.yaml").write_text(SERVERS + PROFILES)
    return folder


@pytest.fixture(scope="module")
async def vault(tmp_path_factory):
    """The root client of a real Vault, with Transit enabled."""
    import hvac

    address = f"127.0.0.1:{free_port()}"
    server = subprocess.Popen(
        [program("vault"), "server", "-dev", "-dev-no-store-token", f"-dev-listen-address={address}"],
        env={"VAULT_DEV_ROOT_TOKEN_ID": "root", "HOME": str(tmp_path_factory.mktemp("vault"))},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    client = hvac.Client(f"http://{address}", token="root")
    client.adapter.session.trust_env = False

    def ready():
        assert server.poll() is None, "Vault stopped"
        try:
            return "secret/" in client.sys.list_mounted_secrets_engines()
        except (OSError, hvac.exceptions.VaultError):
            return False

    try:
        await eventually(ready)
        client.sys.enable_secrets_engine("transit")
        yield client
    finally:
        server.kill()
        server.wait()
