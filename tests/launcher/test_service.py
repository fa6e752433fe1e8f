"""`serve launcher`, with a real provider. One replica has authz embedded, and the other shares its store."""

import asyncio
import base64
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import jwt
import pytest

from authz.config.file import Config
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_id
from authz.vocabulary.reasons import Reason
from launcher.inspection import verdict_on
from launcher.keyring import KeyRing
from tests.launcher.service import EXCHANGE, SECRETS, LauncherService, granted, refusal, serve_launcher
from tests.launcher.support import PROFILES, SERVERS
from tests.support import oidc
from tests.support.authz import Authz, running_authz
from tests.support.cli import capgate
from tests.support.programs import free_port, node_package, program
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually

TEAM = """\
  team: {when: '"support" in principal.groups', tools: {desk/read_document: {}}}
  moment: {budget: {duration: 4s}, tools: {desk/read_document: {}}}
"""
DISCOVERY = "/.well-known/openid-configuration"
CLIENTS = {
    "helpdesk": {"secret": SECRETS["helpdesk"], "profiles": ["support", "reader", "team", "moment", "boxed", "chat"]},
    "billing": {"secret": ["the next secret of billing", SECRETS["billing"]], "profiles": ["support"]},
}
PEOPLE = oidc.PEOPLE | {name: oidc.person(name, "support") for name in ("leaver", "racer", "stopped")}
PEOPLE["loner"] = {"email": "loner@corp.example", "email_verified": True}


def claims_of(tokens):
    return jwt.decode(tokens["access_token"], options={"verify_signature": False})


@dataclass
class Company:
    folder: Path
    provider: oidc.Provider
    authz: Authz = None
    first: LauncherService = None
    second: LauncherService = None

    def config(self, name, launcher=(), **sections):
        sections = {
            "identity": self.provider.identity("helpdesk", "billing", "console"),
            "console": {"url": "http://127.0.0.1", "client_id": "console", "client_secret": oidc.SECRET},
            "launcher": {"clients": CLIENTS, **dict(launcher)},
        } | sections
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())
        (self.folder / name).write_text(SERVERS + PROFILES + TEAM + lines)
        return self.folder / name

    def replica(self, **sections):
        shared = {"authz": {"address": self.authz.connection.endpoint.addresses[0]}}
        return serve_launcher(self.config(f"{new_id('replica', 4)}.yaml", **shared | sections))

    def token(self, login="employee", client="helpdesk"):
        return self.provider.id_token(login, client)

    async def verdict(self, tokens):
        return (await verdict_on(self.authz.connection, tokens["access_token"])).reason

    async def revoke(self, target, value):
        await self.authz.operator.Revoke(pb.RevokeRequest(target=target, value=value))

    async def refusals(self):
        return [record for record in await self.authz.audit(["session"]) if record["action"] == "refused"]


@pytest.fixture(scope="module")
async def company(tmp_path_factory):
    with oidc.running_provider(*map(oidc.client, ("helpdesk", "billing", "console")), people=PEOPLE) as provider:
        company = Company(tmp_path_factory.mktemp("company"), provider)
        config = company.config("capgate.yaml")
        capgate(company.folder, "pin", "--yes")
        async with (
            serve_launcher(config) as company.first,
            running_authz(config, key=SigningKey()) as company.authz,
            company.replica() as company.second,
        ):
            yield company


async def test_openid_client_discovers_exchanges_renews_and_ends(company):
    node_package("openid-client")
    given = {"url": company.first.url, "secret": SECRETS["helpdesk"], "idToken": company.token()}
    printed = subprocess.check_output([program("node"), Path(__file__).with_name("back_end.mjs"), json.dumps(given)])
    principals = ["employee@corp.example", "client:helpdesk"]
    expected = {"same": True, "tickets": ["T-100", "T-200"], "principals": principals, "ended": "invalid_grant"}
    assert json.loads(printed) == [expected, expected]


async def test_the_token_has_the_person_and_the_scope_on_any_replica(company):
    scope = {"ticket": "T-100", "tool": "desk/read_ticket", "context": ["region=eu", "region=a=b"]}
    response = await company.first.exchange(company.token(), **scope)
    assert response.headers["cache-control"] == "no-store"
    first = granted(response)
    for tokens in (first, granted(await company.second.refresh(first))):
        claims = claims_of(tokens)
        assert (claims["sid"], claims["tools"]) == (first["session"], ["desk/read_ticket"])
        assert claims["context"] == {"region": ["eu", "a=b"]}
        assert claims["attributes"] == {"groups": ["support"], "manager": "manager@corp.example"}
        for ticket, effect in (("T-100", "allow"), ("T-200", "deny")):
            decision = await company.authz.check(tokens["access_token"], "desk/read_ticket", {"ticket_id": ticket})
            assert decision.effect == effect
    kept = b"".join(path.read_bytes() for path in company.folder.rglob("*") if path.is_file())
    assert first["session"].encode() in kept and first["refresh_token"].encode() not in kept


@pytest.mark.parametrize(
    ("form", "error", "words"),
    [
        ({"profile": "hour"}, "invalid_scope", "may not use"),
        ({"profile": "boxed"}, "invalid_scope", "`sandbox`"),
        ({"profile": "chat"}, "invalid_scope", "`budget.turns`"),
        ({"profile": ""}, "invalid_request", "`profile` is missing"),
        ({"profile": ["support", "reader"]}, "invalid_request", "only once"),
        ({"tool": "desk/edit_draft"}, "invalid_scope", "not a tool of profile"),
        ({"tool": ""}, "invalid_request", "cannot be a tool"),
        ({"tools": "desk/read_ticket"}, "invalid_request", "`tools` is not taken"),
        ({"ticket": "T-1\né"}, "invalid_request", "cannot be a ticket"),
        ({"context": "region"}, "invalid_request", "KEY=VALUE"),
        ({"context": "note=" + "x" * 70_000}, "invalid_request", "bytes"),
        ({"resume": "true", "ticket": "T-100"}, "invalid_request", "`ticket` is not taken"),
        ({"subject_token_type": "saml"}, "invalid_request", "subject_token_type"),
        ({"subject_audience": "billing"}, "unauthorized_client", "audience"),
        ({"grant_type": "password"}, "unsupported_grant_type", EXCHANGE),
        ({"grant_type": "client_credentials"}, "invalid_request", "`subject_token` is not taken"),
    ],
)
async def test_a_request_that_cannot_be_met_says_why_and_starts_nothing(company, form, error, words):
    before = await company.authz.operator.ListSessions(pb.ListSessionsRequest())
    response = await company.first.exchange(company.token(), **form)
    description = response.json()["error_description"]
    assert refusal(response) == (400, error)
    assert words in description and description.isascii() and '"' not in description
    after = await company.authz.operator.ListSessions(pb.ListSessionsRequest())
    assert [each.id for each in after.sessions] == [each.id for each in before.sessions]


@pytest.mark.parametrize(
    ("login", "client", "words"),
    [("employee", "billing", "audience"), ("employee", "console", "audience"), ("unverified", "helpdesk", "verified")],
)
async def test_a_client_exchanges_only_sound_tokens_of_its_own_audience(company, login, client, words):
    response = await company.second.exchange(company.token(login, client))
    assert refusal(response) == (400, "invalid_request") and words in response.text
    assert words in str((await company.refusals())[-1])


async def test_a_profiles_condition_says_who_may_act(company):
    await company.first.start(company.token(), profile="team")
    response = await company.first.exchange(company.token("manager"), profile="team")
    assert refusal(response) == (400, "invalid_grant") and "condition_failed" in response.text
    assert "team" in response.text and "has no" not in response.text
    response = await company.first.exchange(company.token("loner"), profile="team")
    assert "has no principal.groups" in response.text


async def test_a_refresh_token_is_its_clients_alone_and_cannot_be_changed(company):
    service = company.first
    tokens = await service.start(company.token(), ticket="T-100")
    prefix, content = tokens["refresh_token"].split("_", 1)
    widened = base64.urlsafe_b64decode(content + "==").replace(b'"support"]', b'"finance"]')
    for token in (f"{prefix}_{base64.urlsafe_b64encode(widened).decode().rstrip('=')}", tokens["access_token"], "é"):
        assert refusal(await service.refresh({"refresh_token": token})) == (400, "invalid_grant")
    assert refusal(await service.refresh(tokens, client="billing")) == (400, "invalid_grant")
    assert refusal(await service.refresh(tokens, ticket="T-200")) == (400, "invalid_request")
    assert refusal(await service.post("/revoke", "billing", token=tokens["refresh_token"])) == (400, "invalid_grant")
    for token in ("unknown", "é.é.é", tokens["access_token"][:-8] + "A" * 8):
        granted(await service.post("/revoke", token=token))
    assert await company.verdict(granted(await service.refresh(tokens))) is Reason.ALLOWED


@pytest.mark.parametrize("how", ["refresh_token", "access_token", "session", "principal", "ticket"])
async def test_no_token_outlives_the_end_of_its_session_or_a_revocation(company, how):
    tokens = await company.first.start(company.token("leaver"), ticket="T-9")
    targets = {
        "session": (pb.TARGET_SESSION, tokens["session"]),
        "principal": (pb.TARGET_PRINCIPAL, "leaver@corp.example"),
        "ticket": (pb.TARGET_TICKET, "T-9"),
    }
    if how in targets:
        await company.revoke(*targets[how])
    else:
        granted(await company.second.post("/revoke", token=tokens[how]))
    assert await company.verdict(tokens) is Reason.REVOKED
    assert refusal(await company.first.refresh(tokens)) == (400, "invalid_grant")


@pytest.fixture(params=["folder", "vault"])
def signer(request):
    settings = {"issuer": new_id("fleet", 4)}
    if request.param == "vault":
        settings["vault"] = {"address": request.getfixturevalue("vault").url, "token": "root"}
    return settings


async def test_a_refresh_token_survives_a_restart_and_the_retirement_of_its_key(company, signer):
    async with company.replica(signer=signer) as service:
        tokens = await service.start(company.token())
    rotation = await KeyRing(Config(service.log.with_suffix(".yaml")), company.authz.connection).rotate()
    await company.authz.operator.RetireKey(pb.RetireKeyRequest(kid=rotation.replaced.kid))
    assert await company.verdict(tokens) is Reason.TOKEN_INVALID
    async with company.replica(signer=signer) as service:
        assert await company.verdict(granted(await service.refresh(tokens))) is Reason.ALLOWED
        assert [key["kid"] for key in granted(await service.get("/jwks"))["keys"]] == [rotation.active.kid]
    assert refusal(await company.first.refresh(tokens)) == (400, "invalid_grant")


async def test_a_person_goes_on_only_so_long_after_the_provider_vouched(company):
    metrics = f"127.0.0.1:{free_port()}"
    async with company.replica(launcher={"reauthenticate_after": "5s"}, telemetry={"metrics": metrics}) as service:
        token = company.token()
        tokens = await service.start(token)
        end = jwt.decode(token, options={"verify_signature": False})["iat"] + 5
        assert claims_of(tokens)["exp"] <= end + 1
        await asyncio.sleep(end - time.time())
        assert refusal(await service.refresh(tokens)) == (400, "invalid_grant")
        assert refusal(await service.exchange(token)) == (400, "invalid_grant")
        counted = (await service.http.get(f"http://{metrics}/metrics")).text
        assert 'capgate_launcher_requests_total{result="invalid_grant",route="/token"} 2.0' in counted


async def test_a_provider_that_is_away_stops_new_sessions_and_no_renewal(company):
    token = company.token()
    tokens = await company.first.start(token)
    company.provider.change(away=True)
    try:
        async with company.replica() as service:
            response = await service.exchange(token)
            assert refusal(response) == (503, "temporarily_unavailable") and "identity provider" in response.text
            granted(await service.refresh(tokens))
            company.provider.change(away=False, rotate=True)
            await service.start(company.token())
    finally:
        company.provider.change(away=False)


async def test_a_request_that_waits_for_a_slow_provider_is_answered_before_the_service_stops(company):
    token = company.token()
    async with company.replica() as service:
        before = company.provider.change(hanging=True).get(DISCOVERY, 0)
        try:
            waiting = asyncio.create_task(service.exchange(token))
            await eventually(lambda: company.provider.change().get(DISCOVERY, 0) > before)
            service.process.terminate()
            assert "identity provider" in (await waiting).text
            await eventually(lambda: service.process.poll() is not None)
        finally:
            company.provider.change(hanging=False)


async def test_without_authz_it_is_healthy_but_not_ready(company):
    assert (await company.first.get("/readyz")).status_code == 200
    async with company.replica(authz={"address": "unix:absent.sock"}) as service:
        assert [(await service.get(path)).status_code for path in ("/healthz", "/readyz", "/jwks")] == [200, 503, 503]
        assert refusal(await service.exchange(company.token())) == (503, "temporarily_unavailable")


async def test_wrong_secrets_are_limited_and_recorded_and_lock_no_one_out(company):
    service, form = company.second, {"grant_type": "client_credentials", "profile": "support"}
    before = len(await company.refusals())
    answers = [await service.http.post(f"{service.url}/token", data=form, auth=("billing", "guess")) for _ in range(40)]
    statuses = [answer.status_code for answer in answers]
    assert set(statuses) == {401, 429} and answers[0].headers["www-authenticate"].startswith("Basic")
    recorded = (await company.refusals())[before:]
    assert len(recorded) == statuses.count(401) and "billing" in str(recorded[0]) and "guess" not in str(recorded)
    granted(await service.post("/token", "billing", **form))


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"data": {"grant_type": "client_credentials", "client_id": "helpdesk"}}, 401),
        ({"data": {"a": "b"}, "headers": {"authorization": "Basic !"}}, 401),
        ({"data": {"client_secret": "b"}, "auth": ("helpdesk", SECRETS["helpdesk"])}, 400),
        ({"json": {"grant_type": "client_credentials"}}, 400),
        ({"content": b"a=%ff", "headers": {"content-type": "application/x-www-form-urlencoded"}}, 400),
        ({"data": {"a": "b" * 300_000}}, 413),
    ],
)
async def test_a_malformed_request_gets_an_oauth_error(company, options, status):
    response = await company.first.http.post(f"{company.first.url}/token", **options)
    assert refusal(response) == (status, "invalid_client" if status == 401 else "invalid_request")


async def test_the_metadata_names_only_a_host_of_ours(company):
    url = f"{company.first.url}/.well-known/oauth-authorization-server"
    assert (await company.first.http.get(url, headers={"host": "other.example"})).status_code == 421


async def test_a_back_end_reads_what_became_of_its_own_request(company):
    service, authz = company.second, company.authz
    tokens = await service.start(company.token(), ticket="T-100")
    export = {"path": "public/handbook.txt", "destination": "a@partner.example"}
    id = (await authz.check(tokens["access_token"], "desk/request_export", export)).approval
    assert granted(await service.get(f"/approvals/{id}", "helpdesk"))["state"] == "pending"
    granted(await service.post("/revoke", token=tokens["refresh_token"]))
    await authz.approve(id)
    decision = await authz.check("", "desk/request_export", export, claim=id)
    report = decision_pb2.ReportOutcomeRequest(id=decision.id, outcome=decision_pb2.OUTCOME_DONE)
    await authz.connection.decisions.ReportOutcome(report)
    found = granted(await service.get(f"/approvals/{id}", "helpdesk"))
    assert (found["state"], found["outcome"], found["session"]) == ("spent", "done", tokens["session"])
    for path, client, status in ((id, "billing", 404), ("a-none", "helpdesk", 404), (id, None, 401)):
        assert (await service.get(f"/approvals/{path}", client)).status_code == status


async def test_replicas_that_resume_at_once_give_one_session_until_its_time_is_over(company):
    token, replicas = company.token("racer"), [company.first, company.second] * 4
    answers = await asyncio.gather(*(each.start(token, resume="true") for each in replicas))
    assert len({answer["session"] for answer in answers}) == 1 and "refresh_token" not in answers[0]
    assert (await company.first.start(token))["session"] != answers[0]["session"]
    assert (await company.first.start(token, resume="true"))["session"] == answers[0]["session"]

    first = await company.first.start(token, resume="true", profile="moment")

    async def has_moved_on():
        tokens = await company.second.start(token, resume="true", profile="moment")
        return tokens["session"] != first["session"]

    await eventually(has_moved_on)
    assert time.time() >= claims_of(first)["auth_time"] + 4


async def test_a_revoked_session_is_followed_only_after_a_new_sign_in_or_a_pause(company):
    def signed_in():
        return company.provider.tokens("stopped", "helpdesk", max_age=600)["id_token"]

    token = signed_in()
    first = await company.first.start(token, resume="true")
    await company.revoke(pb.TARGET_SESSION, first["session"])
    await asyncio.sleep(1)  # `auth_time` is in whole seconds.
    for stale in (token, company.token("stopped")):
        assert (await company.second.exchange(stale, resume="true")).json()["reason"] == "revoked"
    second = await company.second.start(signed_in(), resume="true")
    assert second["session"] != first["session"]

    await company.revoke(pb.TARGET_PRINCIPAL, "stopped@corp.example")
    async with company.replica(launcher={"revocation_pause": "1s"}) as service:
        await asyncio.sleep(1)
        assert (await service.start(token, resume="true"))["session"] not in (first["session"], second["session"])


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        ({"clients": {}}, "Name your back ends"),
        ({"clients": {"app": {"secret": "s" * 32, "profiles": [], "audience": "console"}}}, "the console's"),
        ({"clients": {"app": {"secret": "short", "profiles": []}}, "behind_proxy": True}, "characters or more"),
    ],
)
async def test_an_unsafe_config_stops_the_start(company, launcher, words):
    config = company.config("unsafe.yaml", launcher)
    done = capgate(company.folder, "serve", "launcher", "--config", config, "--listen", "127.0.0.1:0", status=2)
    assert words in done.stderr
