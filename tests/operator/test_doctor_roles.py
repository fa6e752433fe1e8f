"""`doctor` on the config of each role of a shared authz."""

import pytest

from authz.config.file import Config
from authz.formats.roles import Role
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted
from capgate.doctor.tools import check_tools
from capgate.operator.certificates import CertificateFolder
from capgate.policy.recording import Recording
from tests.operator.service import connect
from tests.support.authz import running_authz

DESK = {"desk": {"builtin": "desk"}}


async def faults(path):
    return {each.check: each async for each in check_tools(Config(path)) if each.status in ("warning", "fail")}


async def test_a_sound_config_of_any_role_has_no_fault(service):
    for role in ("console", "deployer", "approver", "auditor", "admin", "launcher"):
        sections = {"signer": {"issuer": "another"}} if role == "launcher" else {}
        assert await faults(service.credential(f"sound-{role}", role, ["another"], **sections)) == {}, role
    assert await faults(service.credential("sound-tools", "tool-server", ["desk"], servers=DESK)) == {}
    assert await faults(service.config("authz")) == {}


async def test_a_launcher_without_its_key_fails(service):
    assert (await faults(service.credential("keyless", "launcher", ["capgate"]))).keys() == {"signer"}


async def test_a_certificate_that_does_not_name_a_server_fails(service):
    [fault] = (await faults(service.credential("narrow", "tool-server", ["notes"], servers=DESK))).values()
    assert fault.status == "fail"
    assert "narrow.pem" in fault.detail and "capgate certs issue tool-server notes desk" in fault.detail


async def test_a_certificate_near_its_end_warns(service):
    certs = service.folder / "certs"
    CertificateFolder(certs).issue(Role.APPROVER, ["bob"], (), 2 * limits.DAY, certs / "ending")
    [fault] = (await faults(service.config("ending"))).values()
    assert fault.status == "warning" and "ending.pem expires soon" in fault.detail and "certs renew" in fault.fix


async def test_the_config_of_the_service_needs_no_signing_key(tmp_path):
    (path := tmp_path / "serving.yaml").write_text("version: 1\nauthz: {listen: 'unix:authz.sock'}\nprofiles: {}\n")
    async with running_authz(path, {}):
        found = {each.check: each async for each in check_tools(Config(path))}
    assert found["signer"].detail.startswith("This is no launcher's config")
    assert "running service" in found["authz"].detail


async def test_a_role_that_is_refused_is_told_what_it_may_do(service):
    async with connect(service.credential("pipeline", "deployer")) as connection:
        with pytest.raises(NotPermitted, match=r"may only read and apply the policy\..*roles: admin, auditor"):
            await (await Recording.open(connection)).decision("any")
