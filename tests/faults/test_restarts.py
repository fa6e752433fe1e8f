"""An embedded authz that is killed is started again."""

import psutil
import pytest

import capgate
from authz.client import DecisionClient
from authz.client.embedded import connect
from authz.client.policy import apply_policy
from authz.config.file import Config
from tests.authz.sample import CONFIG, HANDBOOK, PINS
from tests.support.authz import Authz
from tests.support.programs import is_alive
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually

DESK = """\
version: 1
servers: {desk: {builtin: desk}}
profiles:
  support:
    tools:
      desk/read_document:
        limits: [{max: 2}]
"""


def embedded_authz(config_path):
    [process] = [each for each in psutil.Process().children() if is_alive(each) and str(config_path) in each.cmdline()]
    return process


@pytest.mark.usefixtures("unforked")
async def test_a_session_goes_on_with_what_it_had_spent(tmp_path):
    (path := tmp_path / "capgate.yaml").write_text(DESK)
    async with capgate.session(config=path, profile="support", principal="alice") as session:

        async def answer():
            reason = (await session.call_tool("read_document", HANDBOOK[1])).reason
            return reason != "unavailable" and reason

        assert await answer() == "allowed"
        embedded_authz(path).kill()
        assert [await eventually(answer), await answer()] == ["allowed", "budget_exhausted"]
        successor = embedded_authz(path)
    assert not is_alive(successor)


@pytest.mark.usefixtures("unforked")
async def test_a_restart_that_fails_is_tried_again_and_nothing_is_left(tmp_path, monkeypatch, caplog):
    (path := tmp_path / "capgate.yaml").write_text(CONFIG)
    (temporary := tmp_path / ("t" * 100)).mkdir()  # No socket fits there, so authz listens on loopback.
    monkeypatch.setenv("TMPDIR", str(temporary))
    async with connect(config := Config(path)) as connection:
        authz = Authz(config, None, connection, DecisionClient(connection), SigningKey())
        await apply_policy(connection, config, PINS)
        await authz.trust(authz.key)
        token = await authz.mint()

        async def reason():
            return (await authz.check(token, *HANDBOOK)).reason

        async def is_allowed():
            return await reason() == "allowed"

        path.write_text("version: [")
        embedded_authz(path).kill()
        await eventually(lambda: "capgate.yaml" in caplog.text)
        assert await reason() == "unavailable"
        path.write_text(CONFIG)
        await eventually(is_allowed)
        authz.client.close()
    assert list(temporary.iterdir()) == []
