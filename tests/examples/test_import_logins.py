"""`init --from` on a server that needs an OAuth login, against a real authorization server."""

import os
import pty
import subprocess

import httpx2
import pytest

from authz.config.file import Config
from tests.contain.terminal import on_terminal
from tests.examples.test_import import STUB, write_json
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.oidc import running_provider
from tests.tool_server.test_logins import account_server, log_in


@pytest.fixture(scope="module")
def provider():
    with running_provider() as running:
        yield running


@pytest.fixture(scope="module")
async def url(provider):
    async with account_server("/mcp", provider.issuer) as url:
        yield url


def assert_is_guarded(folder):
    config = Config(folder / "capgate.yaml")
    assert config.data["servers"]["tracker"]["oauth"] is True
    assert "tracker/whoami" in config.data["profiles"]["desktop"]["tools"]
    assert "whoami" in config.lock_path.read_text()


@pytest.mark.long
async def test_a_script_is_told_the_commands_that_finish_the_import(tmp_path, provider, url):
    write_json(tmp_path / "mcp.json", {"mcpServers": {"tracker": {"url": url}}})
    printed = capgate(tmp_path, "init", "--from", "mcp.json").stdout
    assert "$ capgate login tracker" in printed
    assert "mcp.json --add" in printed
    log_in(tmp_path, provider)
    [entry] = capgate_json(tmp_path, "init", "--from", "mcp.json", "--add")["entries"]
    assert entry["replaces"] == ["tracker"]
    assert_is_guarded(tmp_path)


async def test_a_server_whose_tool_clashes_gets_its_prefix_after_the_login(tmp_path, provider, url):
    write_json(tmp_path / "work/tools.json", {"whoami": {"title": "Who"}})
    servers = {"db": STUB | {"cwd": str(tmp_path / "work")}, "tracker": {"url": url}}
    write_json(tmp_path / "mcp.json", {"mcpServers": servers})
    done = capgate(tmp_path, "init", "--from", "mcp.json")
    assert "tracker is in the config, with no grants yet" in done.stderr
    assert "capgate logout tracker" in done.stdout
    log_in(tmp_path, provider)
    capgate(tmp_path, "init", "--from", "mcp.json", "--add")
    written = Config(tmp_path / "capgate.yaml").data["servers"]
    assert [each.get("prefix") for each in written.values()] == [None, "tracker_"]
    assert_is_guarded(tmp_path)


async def test_a_person_logs_in_during_the_import(tmp_path, provider, url):
    write_json(tmp_path / "mcp.json", {"mcpServers": {"tracker": {"url": url}}})
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [*CAPGATE, "init", "--from", "mcp.json"]
    with subprocess.Popen(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, **options) as process:
        try:
            said = ""
            while "Log in now?" not in said:
                said += process.stdout.read(1) or pytest.fail(said)
            os.write(keyboard, b"y\n")
            address = next(line.strip() for line in process.stdout if provider.issuer in line)
            httpx2.get(provider.sign_in(address, "employee")).raise_for_status()
            assert 'in place of "tracker"' in process.stdout.read()
            assert process.wait() == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert_is_guarded(tmp_path)


async def test_ctrl_c_at_the_question_ends_the_import_and_leaves_no_config(tmp_path, url):
    write_json(tmp_path / "mcp.json", {"mcpServers": {"tracker": {"url": url}}})
    with on_terminal([*CAPGATE, "init", "--from", "mcp.json"], cwd=tmp_path, env={"HOME": str(tmp_path)}) as terminal:
        await terminal.shows("Log in now?")
        terminal.type("\x03")
        assert await terminal.status() != 0
    assert b"Traceback" not in terminal.output
    assert not (tmp_path / "capgate.yaml").exists()
