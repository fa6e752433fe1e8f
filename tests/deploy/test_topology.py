"""The topology of deploy/, started from its own commands and configs, over mutual TLS."""

import json
from contextlib import closing

import pytest

from tests.deploy.compose import Compose
from tests.faults.desk import desk_rows
from tests.support.waiting import eventually

STORY = [
    "read_ticket allow allowed",
    "read_document deny argument_not_allowed",
    "request_export pending approval_required",
]


@pytest.mark.timeout(600)
async def test_the_deployment_serves_an_agent_through_rotations_and_the_loss_of_a_replica(tmp_path, postgres):
    with closing(Compose(tmp_path, postgres.new_database(), ROTATE_AFTER="1s")) as compose:

        def admin(*arguments):
            return json.loads(compose.run("admin", "capgate", *arguments, "--json"))

        compose.run("certs")
        servers = ("authz-1", "authz-2", "tools")
        for name in servers:
            compose.start(name)
        for name in servers:
            await eventually(lambda name=name: compose.is_healthy(name))
        for name in ("admin", "rotate", "mint"):
            compose.run(name)
        assert compose.run("agent").splitlines() == STORY

        [request] = admin("approvals", "list")
        admin("approvals", "approve", request["id"], "--yes")
        outbox = await eventually(lambda: desk_rows(compose.volume("tools") / ".capgate", "SELECT path FROM outbox"))
        assert outbox == [("public/handbook.txt",)]

        # A new signing key, renewed certificates and one replica fewer. The first key's token goes on working.
        compose.run("rotate")
        assert [key["state"] for key in admin("keys", "list")] == ["retiring", "active"]
        certificates = [compose.volume(f"certs-{role}") / "tls.pem" for role in ("authz", "tools")]
        authority = compose.volume("certs-ca") / "internal"
        compose.run("certs", "capgate", "certs", "renew", "--dir", authority, "--ttl", "1d", *certificates)
        expiring = [path.read_bytes() for path in certificates]
        compose.run("certs")
        assert len({*expiring, *(path.read_bytes() for path in certificates)}) == 4
        compose.stop("authz-1")
        assert compose.run("agent").splitlines() == STORY
        compose.run("mint")
        assert compose.run("agent").splitlines() == STORY

        assert len(admin("audit", "list")) == 3 * len(STORY) + 1
        compose.run("admin", "capgate", "audit", "verify")
        compose.run("tools", "capgate", "revoke", "--principal", "alice", status=1)
        assert [path.name for path in compose.volume("certs-agent").iterdir()] == ["ca.pem"]
        for name in ("tools", "authz-2"):
            compose.stop(name)
