"""Stock MCP clients: a real provider, `serve launcher`, and two replicas of `serve tools`."""

import asyncio
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from authz.v1 import operator_pb2 as pb
from tests.launcher.service import SECRETS, LauncherService, granted, serve_launcher
from tests.support import oidc
from tests.support.authz import Authz, running_authz
from tests.support.cli import capgate
from tests.support.programs import free_port, node_package, program
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually
from tests.tool_server.serving import HELLO, Served, rpc, serve_tools

NAMES = ("stock", "roamer", "mover", "stopped", "patient", "rekeyed")
PEOPLE = {name: oidc.person(name, "staff", "readers") for name in NAMES} | {"guest": oidc.person("guest")}
HANDBOOK = {"path": "public/handbook.txt"}
OTHER_RESOURCE = "https://other.example/mcp"
PROFILE = {
    "when": '"staff" in principal.groups',
    "ttl": "10s",
    "budget": {"calls": 3},
    "tools": {
        "desk/read_document": {"when": '"readers" in principal.groups'},
        "desk/read_ticket": {"approval": {"wait": "5m"}},
    },
}


@dataclass
class Office:
    provider: oidc.Provider
    launcher: LauncherService
    authz: Authz
    first: Served
    second: Served

    def token(self, login, resource=None):
        """An access token, as the client's own flow would end with."""
        asked = {"scope": "openid mcp", "resource": resource or self.first.url}
        return self.provider.tokens(login, "editor", **asked)["access_token"]

    async def sessions(self, login):
        request = pb.ListSessionsRequest(principal=f"{login}@corp.example")
        return (await self.authz.operator.ListSessions(request)).sessions


def write_config(folder, provider, resource, launcher, **oauth):
    client = {"secret": SECRETS["tools"], "profiles": ["staff"], "audience": [resource, OTHER_RESOURCE]}
    credentials = {"client_id": "tools", "client_secret": SECRETS["tools"]}
    oauth = {"resource": resource, "scopes": ["mcp"], "profile": "staff", "launcher": launcher} | credentials | oauth
    config = {
        "version": 1,
        "servers": {"desk": {"builtin": "desk"}},
        "profiles": {"staff": PROFILE, "job": {"tools": {"desk/read_document": {}}}},
        "identity": provider.identity(resource, OTHER_RESOURCE),
        "launcher": {"clients": {"tools": client, "billing": {"secret": SECRETS["billing"], "profiles": ["job"]}}},
        "http": {"oauth": oauth},
    }
    (folder / "capgate.yaml").write_text(json.dumps(config))
    return folder / "capgate.yaml"


@pytest.fixture(scope="module")
async def office(tmp_path_factory):
    folder, port, address = tmp_path_factory.mktemp("office"), free_port(), f"127.0.0.1:{free_port()}"
    with oidc.running_provider(oidc.client("editor"), people=PEOPLE) as provider:
        config = write_config(folder, provider, f"http://127.0.0.1:{port}/mcp", f"http://{address}")
        capgate(folder, "pin", "--yes")
        async with (
            serve_launcher(config, address) as launcher,
            serve_tools(folder, port) as first,
            serve_tools(folder) as second,
            running_authz(config, key=SigningKey()) as authz,
        ):
            yield Office(provider, launcher, authz, first, second)


async def call(served, token, tool="read_document", arguments=HANDBOOK):
    """The decision's reason, on a new connection."""
    async with served.client(token) as client:
        return (await client.call_tool(tool, arguments)).meta["capgate/decision"]["reason"]


async def hello(served, token):
    return await served.post(token, rpc("initialize", **HELLO))


async def test_the_typescript_sdks_own_oauth_flow_reaches_a_tool(office):
    node_package("@modelcontextprotocol/sdk")
    command = [program("node"), Path(__file__).with_name("signing_in_client.mjs"), office.first.url, oidc.CALLBACK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        back = office.provider.sign_in(client.stdout.readline().strip(), "stock")
        printed, _ = client.communicate(back.params["code"] + "\n", timeout=60)
    assert json.loads(printed) == ["allowed", "allowed"]
    assert [session.allowed for session in await office.sessions("stock")] == [2]


async def test_reconnecting_anywhere_with_a_new_token_refills_no_budget(office):
    reasons = [await call(served, office.token("roamer")) for served in (office.first, office.second) * 2]
    assert reasons == ["allowed"] * 3 + ["budget_exhausted"]
    assert len(await office.sessions("roamer")) == 1


async def test_a_change_of_groups_reaches_the_same_session(office):
    assert await call(office.first, office.token("mover")) == "allowed"
    office.provider.change(people=PEOPLE | {"mover": oidc.person("mover", "staff")})
    assert await call(office.first, office.token("mover")) == "condition_failed"
    assert len(await office.sessions("mover")) == 1


async def test_only_a_token_for_this_resource_is_taken(office):
    for token in ("", "junk", office.token("guest", OTHER_RESOURCE), office.provider.id_token("guest", "editor")):
        response = await hello(office.first, token)
        assert response.status_code == 401 and 'resource_metadata="http://' in response.headers["www-authenticate"]
    refused = await hello(office.first, office.token("guest"))
    assert refused.status_code == 403 and "condition_failed" in refused.text
    assert not await office.sessions("guest")


async def test_a_new_token_does_not_undo_a_revocation(office):
    token = office.token("stopped")
    assert await call(office.first, token) == "allowed"
    [session] = await office.sessions("stopped")
    await office.authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value=session.id))
    for served, each in ((office.first, token), (office.second, office.token("stopped"))):
        response = await hello(served, each)
        assert response.status_code == 403 and "is revoked" in response.text
    assert len(await office.sessions("stopped")) == 1


async def test_a_revoked_signing_key_fails_no_client(office):
    token = office.token("rekeyed")
    assert await call(office.first, token) == "allowed"
    [key] = granted(await office.launcher.get("/jwks"))["keys"]
    await office.authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_KEY, value=key["kid"]))
    assert await call(office.first, token) == "allowed"
    assert len(await office.sessions("rekeyed")) == 1


async def test_a_held_call_outlasts_its_capability_token(office):
    held = asyncio.create_task(call(office.first, office.token("patient"), "read_ticket", {"ticket_id": "T-100"}))

    async def requests():
        return (await office.authz.operator.ListApprovals(pb.ListApprovalsRequest())).approvals

    [request] = await eventually(requests)
    await asyncio.sleep(16)  # The token's life, and the leeway for clocks.
    await office.authz.approve(request.id)
    assert await held == "approved"


async def test_capability_tokens_work_beside_it_and_need_no_launcher(office, tmp_path):
    tokens = granted(await office.launcher.post("/token", "billing", grant_type="client_credentials", profile="job"))
    assert await call(office.first, tokens["access_token"]) == "allowed"

    config = write_config(tmp_path, office.provider, office.first.url, office.launcher.url, client_secret="wrong")
    shared = {"authz": {"address": office.authz.connection.endpoint.addresses[0]}}
    config.write_text(json.dumps(json.loads(config.read_text()) | shared))
    async with serve_tools(tmp_path) as served:
        assert await call(served, tokens["access_token"]) == "allowed"
        assert (await hello(served, office.token("stock"))).status_code == 503
        assert "secret is wrong" in served.log.read_text()
        granted(await office.launcher.post("/revoke", "billing", token=tokens["access_token"]))
        assert (await hello(served, tokens["access_token"])).status_code == 401
