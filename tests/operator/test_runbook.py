"""Runs the commands of docs/runbook.md as they are written, and checks what each section promises."""

import json
import re
import shlex
import time
from string import Template

import pytest

from authz.vocabulary.errors import NotPermitted
from authz.vocabulary.limits import CLOCK_LEEWAY_SECONDS
from tests.operator.service import caller
from tests.support.cli import capgate
from tests.support.programs import ROOT
from tests.support.tokens import claims_of, kid_of

SECTIONS = {
    heading: "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    for heading, text in re.findall(r"^##+ (.*?)\n(.*?)(?=^##|\Z)", (ROOT / "docs/runbook.md").read_text(), re.S | re.M)
}


def follow(service, heading, **variables):
    """What the section's commands print."""
    printed = ""
    for line in SECTIONS[heading]:
        command, _, appended_to = Template(line).substitute(variables).partition(" >> ")
        program, *arguments = shlex.split(command)
        assert program == "capgate"
        printed += (output := capgate(service.folder, *arguments).stdout)
        if appended_to:
            with (service.folder / appended_to).open("a") as file:
                file.write(output)
    return printed


def mint(service, config="launcher.yaml"):
    grant = ("--profile", "support", "--principal", "alice")
    return capgate(service.folder, "token", "mint", *grant, "--config", config).stdout.strip()


async def reason_for(service, token):
    return (await service.authz.check(token, "notes/read", {})).reason


@pytest.fixture(scope="module")
def launcher(service):
    capgate(service.folder, "certs", "issue", "launcher", "host-1")  # Under the name that the runbook relies on.
    config = service.config("launcher-host-1", signer={"issuer": "host-1", "folder": "keys"})
    return config.rename(service.folder / "launcher.yaml")


def test_every_section_is_followed_here():
    source = (ROOT / "tests/operator/test_runbook.py").read_text()

    assert SECTIONS
    assert [heading for heading in SECTIONS if f'follow(service, "{heading}"' not in source] == []


async def test_routine_rotation_fails_no_call(service, launcher):
    token = mint(service)

    printed = follow(service, "Routine rotation")

    assert re.search(f"{kid_of(token)} +host-1 +retiring", printed)
    assert "holds all that the checkpoint vouches for" in printed
    assert await reason_for(service, token) == "allowed"


async def test_a_rogue_session_stops_alone(service):
    rogue, honest = await service.authz.mint(), await service.authz.mint()
    assert await reason_for(service, rogue) == "allowed"

    follow(service, "Rogue session", PRINCIPAL="alice", SESSION=claims_of(rogue)["sid"])

    assert [await reason_for(service, token) for token in (rogue, honest)] == ["revoked", "allowed"]
    exported = map(json.loads, (service.folder / "rogue-session.jsonl").read_text().splitlines())
    assert "notes/read" in [record["body"].get("tool") for record in exported]


async def test_a_suspect_principal_is_blocked_until_cleared(service):
    old = await service.authz.mint(sub="sam")
    assert await reason_for(service, old) == "allowed"

    follow(service, "Suspect principal", PRINCIPAL="sam")
    assert (
        await reason_for(service, await service.authz.mint(sub="sam", auth_time=time.time() + CLOCK_LEEWAY_SECONDS))
        == "revoked"
    )

    follow(service, "When it is cleared up", PRINCIPAL="sam")
    assert (
        await reason_for(service, await service.authz.mint(sub="sam", auth_time=time.time() + CLOCK_LEEWAY_SECONDS))
        == "allowed"
    )
    assert await reason_for(service, old) == "revoked"


async def test_a_stolen_key_and_then_a_stolen_host(service, launcher):
    forged = mint(service)
    follow(service, "Stolen key", ISSUER="host-1", KID=kid_of(forged))
    honest = mint(service)
    assert [await reason_for(service, token) for token in (forged, honest)] == ["revoked", "allowed"]

    follow(service, "Stolen host", ISSUER="host-1", KID=kid_of(honest))
    assert await reason_for(service, honest) == "revoked"

    follow(service, "When the host is rebuilt", ISSUER="host-1")
    rebuilt = service.config("rebuilt", signer={"issuer": "host-1", "folder": "new-keys"})
    assert [await reason_for(service, token) for token in (mint(service, rebuilt), honest)] == ["allowed", "revoked"]
    with pytest.raises(NotPermitted):
        await caller(launcher)
