import asyncio
import os
import pty
import subprocess

import pytest

from authz.config.file import Config
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Effect
from capgate import session
from capgate.cli import policy_apply
from capgate.policy.loading import load_policy, pins_of
from tests.policy_tools.support import policy, policy_json, with_tools, write_project
from tests.support.authz import running_authz
from tests.support.cli import CAPGATE, capgate


def refunds_up_to(amount, rest=""):
    return with_tools(f"billing/refund: {{args: {{amount: {{max: {amount}}}}}}}", rest)


async def test_apply_takes_effect_whole_under_load_is_audited_and_can_be_undone(tmp_path):
    path = write_project(tmp_path, refunds_up_to(10))
    async with running_authz(path, pins_of(Config(path))) as authz:
        token, effects, applying = await authz.mint("p"), [], True

        async def call_meanwhile():
            while applying:
                effects.append((await authz.check(token, "billing/refund", {"amount": 5})).effect)
                await asyncio.sleep(0.05)

        async def effect_of_15():
            return (await authz.check(token, "billing/refund", {"amount": 15})).effect

        load = asyncio.gather(*(call_meanwhile() for _ in range(3)))
        write_project(tmp_path, refunds_up_to(20))
        done = await asyncio.to_thread(capgate, tmp_path, "policy", "apply", "-m", "More room")
        applying = False
        await load
        assert done.stdout.splitlines() == [
            "profiles.p.tools.billing/refund.args.amount.max",
            "  - 10",
            "  + 20",
            "Version 2 is in force.",
        ]
        assert set(effects) == {Effect.ALLOW}
        assert await effect_of_15() is Effect.ALLOW

        write_project(tmp_path, refunds_up_to(1, "forbid: [{name: f, tools: [web/sent]}]"))
        refused = await asyncio.to_thread(policy, tmp_path, "apply", "--yes", status=2)
        assert "capgate.yaml:10: forbid.0.tools.0" in refused.stderr
        assert await effect_of_15() is Effect.ALLOW

        back = await asyncio.to_thread(policy_json, tmp_path, "apply", "--version", 1)
        assert (back["version"], back["applied"], back["changes"][0]["after"]) == (3, True, 10)
        assert await effect_of_15() is Effect.DENY
        applied = [each["detail"] for each in await authz.audit(["operator"]) if each["action"] == "policy_apply"]
        assert [each["comment"] for each in applied] == ["", "More room", "Back to version 1"]

        # Someone else's apply, between the look at the changes and the confirmation.
        with pytest.raises(Refused, match="version 3 meanwhile"):
            config = Config(write_project(tmp_path, refunds_up_to(30)))
            await policy_apply.put_in_force(config, load_policy(config, pins_of(config)), "", replaces=2)

    assert [each["version"] for each in await asyncio.to_thread(policy_json, tmp_path, "history")] == [1, 2, 3]
    assert "amount: {max: 20}" in (await asyncio.to_thread(policy, tmp_path, "history", 2)).stdout


def test_what_does_not_apply_leaves_the_policy_in_force(tmp_path):
    write_project(tmp_path, refunds_up_to(10))
    assert policy_json(tmp_path, "apply", "--replaces", 0)["applied"]
    write_project(tmp_path, refunds_up_to(20))
    assert "+ 20" in policy(tmp_path, "apply", "--dry-run").stdout
    assert "Version 1 is in force, not 7" in policy(tmp_path, "apply", "--replaces", 7, status=1).stderr

    (tmp_path / "capgate.lock").unlink()
    assert 'lacks server "billing"' in policy(tmp_path, "apply", status=2).stderr
    write_project(tmp_path, "")
    assert "no `profiles`" in policy(tmp_path, "apply", status=2).stderr

    write_project(tmp_path, refunds_up_to(10))
    assert policy(tmp_path, "apply").stdout == "No changes. Version 1 is in force.\n"


def test_a_terminal_is_asked_first(tmp_path):
    write_project(tmp_path, refunds_up_to(10))
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*CAPGATE, "policy", "apply"], cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs
    ) as run:
        os.close(theirs)
        shown = b""
        while b"Put this in force?" not in shown:
            shown += os.read(ours, 65536)
        os.write(ours, b"n\n")
    os.close(ours)
    assert run.returncode == 1
    assert policy_json(tmp_path, "history") == []


async def test_a_restart_is_advised_only_if_a_live_session_has_other_servers(tmp_path):
    async def said(policy_text, servers):
        write_project(tmp_path, policy_text, f"version: 1\nservers: {{desk: {servers}}}\n", pins=None)
        return (await asyncio.to_thread(policy, tmp_path, "apply")).stderr

    await said("profiles: {p: {tools: {desk/read_document: {}}}}", "{builtin: desk}")
    async with session(profile="p", config=tmp_path / "capgate.yaml"):
        assert "restart" not in await said("profiles: {p: {tools: {}}}", "{builtin: desk}")
        assert "restart" in await said("profiles: {p: {tools: {}}}", "{builtin: desk, prefix: d_}")
