"""A real `capgate serve authz` over mutual TLS, with a config for each role."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from authz.client import Connection, DecisionClient
from authz.client.policy import apply_policy
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.formats.certificates import CERTIFICATE_SECONDS
from authz.formats.roles import Role
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Unavailable
from capgate.operator.certificates import CertificateFolder
from tests.support.authz import Authz
from tests.support.cli import FORKED_CAPGATE
from tests.support.programs import free_port
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually

_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "edits": {"type": "array"}}}
PINS = {"notes": {name: {"name": name, "inputSchema": _SCHEMA} for name in ("read", "send", "wipe", "lock", "refund")}}
POLICY = {
    "profiles": {
        "support": {
            "tools": {
                "notes/read": {},
                "notes/send": {"approval": {"deferred": True}},
                "notes/wipe": {"approval": {"count": 2, "not_self": True}},
                "notes/lock": {"approval": "required", "redact": ["text"]},
                "notes/refund": {"approval": {"approvers": ["manager@corp.example"]}},
            }
        }
    }
}


@dataclass
class Service:
    folder: Path
    address: str
    authz: Authz = None
    """Operator calls as an admin, and checks as a tool server."""

    def credential(self, name, role, names=None, hosts=(), **sections):
        """Issues certs/NAME.pem and writes NAME.yaml."""
        certs = self.folder / "certs"
        CertificateFolder(certs).issue(Role(role), names or [name], hosts, CERTIFICATE_SECONDS, certs / name)
        return self.config(name, **sections)

    def config(self, name, **sections):
        files = {"ca": "certs/ca.pem", "cert": f"certs/{name}.pem", "key": f"certs/{name}.key"}
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps({"version": 1, "authz": {"address": self.address} | files} | sections))
        return path

    async def ask(self, tool, text="hello", **claims):
        """The id of a new session's request."""
        decision = await self.authz.check(await self.authz.mint(**claims), tool, {"text": text})
        assert decision.effect == "pending", decision.message
        return decision.approval


def connect(config_path):
    return Connection(configured_endpoint(Config(config_path)))


async def caller(config_path):
    async with connect(config_path) as connection:
        return await connection.operator.GetCaller(pb.GetCallerRequest())


@asynccontextmanager
async def running_service(folder, **sections):
    """capgate.yaml is the admin's config. The service's log is authz.log."""
    service = Service(folder, f"127.0.0.1:{free_port()}")
    CertificateFolder(folder / "certs").create_authority("capgate")
    served = service.credential("authz", "authz", hosts=["127.0.0.1"], **POLICY, **sections)
    admin = service.credential("admin", "admin", ["ada"], **POLICY).rename(folder / "capgate.yaml")
    tools = service.credential("tools", "tool-server", ["notes"])
    with (folder / "authz.log").open("w") as log:
        process = subprocess.Popen([*FORKED_CAPGATE, "serve", "authz", "--config", served], stdout=log, stderr=log)

    async def answers():
        assert process.poll() is None, (folder / "authz.log").read_text()
        try:
            return await caller(admin)
        except Unavailable:
            return None

    try:
        await eventually(answers)
        async with connect(admin) as operator, connect(tools) as decisions:
            service.authz = Authz(Config(admin), None, operator, DecisionClient(decisions), SigningKey())
            await apply_policy(operator, service.authz.config, PINS)
            await service.authz.trust(service.authz.key)
            yield service
            service.authz.client.close()
    finally:
        process.terminate()
        await asyncio.to_thread(process.wait)
