"""The topology of deploy/, started from its own commands and configs, over mutual TLS."""

import json
import re
from contextlib import closing

import httpx2
import pytest

from tests.deploy.compose import Compose
from tests.faults.desk import desk_rows
from tests.support.oidc import SECRET, client, running_provider
from tests.support.waiting import eventually

STORY = [
    "read_ticket allow allowed",
    "read_document deny argument_not_allowed",
    "request_export pending approval_required",
]
CONSOLE = "https://capgate.corp.example"


def exchange(address, provider):
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": provider.id_token("employee", "helpdesk"),
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "profile": "support",
        "ticket": "T-100",
    }
    response = httpx2.post(f"http://{address}/token", data=form, auth=("helpdesk", SECRET), timeout=60)
    return response.raise_for_status().json()["access_token"]


def approve_in_console(address, provider, id):
    """A manager's requests, as they arrive from a proxy that has ended TLS."""
    cookies = {}

    def visit(url, form=None):
        url, jar = httpx2.URL(CONSOLE).join(url), "; ".join(f"{name}={value}" for name, value in cookies.items())
        headers = {"Host": url.host, "Origin": CONSOLE, "Cookie": jar}
        local = f"http://{address}{url.raw_path.decode()}"
        response = httpx2.request("POST" if form else "GET", local, headers=headers, data=form, timeout=60)
        cookies.update(line.partition(";")[0].split("=", 1) for line in response.headers.get_list("set-cookie"))
        if not response.is_redirect:
            return response.raise_for_status().text
        target = response.headers["location"]
        return visit(provider.sign_in(target, "manager") if target.startswith(provider.issuer) else target)

    fields = dict(re.findall(r'name="(csrf|digest)" value="(.*?)"', visit(f"/approvals/{id}")))
    visit(f"/approvals/{id}", fields | {"action": "approve"})


@pytest.mark.timeout(600)
async def test_the_deployment_serves_an_agent_through_rotations_and_the_loss_of_a_replica(tmp_path, postgres):
    secrets = {"HELPDESK_SECRET": SECRET, "CONSOLE_SECRET": SECRET, "ROTATE_AFTER": "1s"}
    with (
        running_provider(client("helpdesk"), client("capgate-console", f"{CONSOLE}/callback")) as provider,
        closing(Compose(tmp_path, postgres.new_database(), OIDC_ISSUER=provider.issuer, **secrets)) as compose,
    ):

        def admin(*arguments):
            return json.loads(compose.run("admin", "capgate", *arguments, "--json"))

        compose.run("certs")
        servers = ("authz-1", "authz-2", "tools", "launcher-service", "console")
        for name in servers:
            compose.start(name)
        for name in servers:
            await eventually(lambda name=name: compose.is_healthy(name))
        for name in ("admin", "rotate", "mint"):
            compose.run(name)
        assert compose.run("agent").splitlines() == STORY

        [request] = admin("approvals", "list")
        approve_in_console(compose.address("console", 8080), provider, request["id"])
        outbox = await eventually(lambda: desk_rows(compose.volume("tools") / ".capgate", "SELECT path FROM outbox"))
        assert outbox == [("public/handbook.txt",)]

        # A new signing key, renewed certificates and one replica fewer. The first key's token goes on working.
        earlier = admin("keys", "list")
        compose.run("rotate")
        assert [key["state"] for key in admin("keys", "list")] == ["retiring"] * len(earlier) + ["active"]
        certificates = [compose.volume(f"certs-{role}") / "tls.pem" for role in ("authz", "tools")]
        authority = compose.volume("certs-ca") / "internal"
        compose.run("certs", "capgate", "certs", "renew", "--dir", authority, "--ttl", "1d", *certificates)
        expiring = [path.read_bytes() for path in certificates]
        compose.run("certs")
        assert len({*expiring, *(path.read_bytes() for path in certificates)}) == 4
        compose.stop("authz-1")
        assert compose.run("agent").splitlines() == STORY
        (compose.volume("session") / "token").write_text(exchange(compose.address("launcher-service", 8080), provider))
        assert compose.run("agent").splitlines() == STORY

        assert len(admin("audit", "list")) == 3 * len(STORY) + 1
        compose.run("admin", "capgate", "audit", "verify")
        compose.run("tools", "capgate", "revoke", "--principal", "alice", status=1)
        assert [path.name for path in compose.volume("certs-agent").iterdir()] == ["ca.pem"]
        for name in ("console", "launcher-service", "tools", "authz-2"):
            compose.stop(name)
