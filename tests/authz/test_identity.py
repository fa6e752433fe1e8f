"""Which tokens of a real OIDC provider name a person."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from authz.identity.person import verify_person
from authz.identity.provider import IdentityProvider
from authz.identity.settings import IdentitySettings, is_secure_url
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted, Unavailable
from tests.support.oidc import client, running_provider
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def oidc():
    with running_provider(client("helpdesk"), client("other")) as running:
        yield running


@pytest.fixture
def verify(oidc):
    provider = IdentityProvider(IdentitySettings.model_validate(oidc.identity("helpdesk")))
    yield lambda token: verify_person(provider, token, ["helpdesk"])
    oidc.change(away=False, hanging=False, ttl={})


async def test_a_token_gives_the_principal_the_attributes_and_the_roles(oidc, verify):
    employee, manager = [await verify(oidc.id_token(login, "helpdesk")) for login in ("employee", "manager")]
    assert (employee.principal, employee.roles) == ("employee@corp.example", set())
    assert employee.attributes == {"groups": ["support"], "manager": "manager@corp.example"}
    assert (manager.attributes, manager.roles) == ({"groups": ["team-leads"]}, {"approver"})


async def test_a_token_of_another_issuer_audience_or_algorithm_or_an_unverified_address_is_refused(oidc, verify):
    sound = oidc.id_token("manager", "helpdesk")
    claims, header = jwt.decode(sound, options={"verify_signature": False}), jwt.get_unverified_header(sound)
    kid = {"kid": header["kid"]}
    with running_provider(client("helpdesk")) as stranger:
        foreign = stranger.id_token("manager", "helpdesk")
    for token, cause in [
        (oidc.id_token("manager", "other"), "audience"),
        (oidc.id_token("unverified", "helpdesk"), "not verified"),
        (oidc.tokens("manager", "helpdesk")["access_token"], "not a JWT"),
        (foreign, "no key"),
        (jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256", kid), "no key"),
        (jwt.encode(claims, "s" * 32, "HS256", kid), "algorithm"),
        (jwt.encode(claims, None, "none", kid), "algorithm"),
    ]:
        with pytest.raises(NotPermitted, match=cause):
            await verify(token)


async def test_an_expired_token_is_refused(oidc, verify, monkeypatch):
    monkeypatch.setattr(limits, "CLOCK_LEEWAY_SECONDS", 0)
    oidc.change(ttl={"IdToken": 1})
    token = oidc.id_token("manager", "helpdesk")
    await eventually(lambda: time.time() > jwt.decode(token, options={"verify_signature": False})["exp"])
    with pytest.raises(NotPermitted, match="expired"):
        await verify(token)


async def test_the_providers_key_rotation_fails_no_one(oidc, verify):
    before = oidc.id_token("manager", "helpdesk")
    await verify(before)
    oidc.change(rotate=True)
    after = oidc.id_token("manager", "helpdesk")
    assert jwt.get_unverified_header(after)["kid"] != jwt.get_unverified_header(before)["kid"]
    assert {(await verify(token)).principal for token in (after, before)} == {"manager@corp.example"}


@pytest.mark.parametrize("fault", ["away", "hanging"])
async def test_a_provider_that_is_away_stops_only_tokens_of_a_key_that_is_new(oidc, verify, monkeypatch, fault):
    known = oidc.id_token("manager", "helpdesk")
    await verify(known)
    oidc.change(rotate=True)
    new = oidc.id_token("manager", "helpdesk")
    oidc.change(**{fault: True})
    with monkeypatch.context() as patch:
        patch.setattr(limits, "PROVIDER_WAIT_SECONDS", 0.2)
        with pytest.raises(Unavailable, match="gave no answer"):
            await verify(new)
    assert (await verify(known)).roles == {"approver"}
    oidc.change(**{fault: False})
    assert (await verify(new)).roles == {"approver"}


def test_plain_http_is_for_loopback_alone():
    urls = ["https://login.example", "http://127.0.0.1:1", "http://localhost", "http://login.example", "https://", "x"]
    assert [is_secure_url(url) for url in urls] == [True, True, True, False, False, False]
