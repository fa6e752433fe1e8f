"""Capgate, and the floor under it: a handler that does nothing, on the same transport and client."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from authz.client import Connection, DecisionClient, Endpoint, TlsFiles
from authz.client.policy import apply_policy
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.certificates import CertificateAuthority
from authz.formats.roles import Role
from authz.v1 import decision_pb2 as pb
from authz.v1 import operator_pb2
from authz.vocabulary.reasons import Effect, Reason
from benchmarks.speed.contender import Ask, Contender, RawRequest
from benchmarks.speed.workload import GRANTED, WITHHELD, Call, Workload
from tests.support.programs import free_port

_SCHEMA = {"type": "object", "properties": {"ticket_id": {"type": "string"}, "path": {"type": "string"}}}
_NAMES = [tool.partition("/")[2] for tool in (*GRANTED, WITHHELD)]
PINS = {"desk": {name: {"name": name, "inputSchema": _SCHEMA} for name in _NAMES}}
_GRANT = {"args": {"ticket_id": "ticket", "path": {"path": ["public/**"]}}}


class Capgate(Contender):
    def __init__(self, name: str, folder: Path, workload: Workload, tls: bool = False, **sections: Any) -> None:
        super().__init__(name, folder, workload)
        self._tls = tls
        profiles = {profile: {"tools": {"desk/*": _GRANT}} for profile in workload.profiles}
        self._sections = {"version": 1, "profiles": profiles, **sections}

    async def start(self) -> None:
        address = f"127.0.0.1:{free_port()}" if self._tls else f"unix:{self.socket}"
        roles = (Role.AUTHZ, Role.ADMIN, Role.TOOL_SERVER)
        own, admin, tool_server = self._certificates(roles) if self._tls else (None, None, None)
        settings = {"listen": address} | ({name: str(path) for name, path in own._asdict().items()} if own else {})
        (self.folder / "capgate.yaml").write_text(json.dumps(self._sections | {"authz": settings}))
        output = self.folder / "output"
        await self.spawn(
            sys.executable, "-m", "capgate", "serve", "authz", is_up=lambda: "listening" in output.read_text()
        )
        self.admin = Connection(Endpoint((address,), admin))
        await apply_policy(self.admin, Config(self.folder / "capgate.yaml"), PINS)
        key = self.workload.key
        await self.admin.operator.PublishKey(operator_pb2.PublishKeyRequest(issuer=key.issuer, x=key.x))
        self._connect(Endpoint((address,), tool_server, timeout=60))

    def prepare(self, calls: list[Call], token: str | None = None) -> Ask:
        requests, check = [self._request(call, token) for call in calls], self._client.check

        async def one(request: pb.CheckRequest) -> bool:
            request.id = ""
            decision = await check(request)
            if decision.reason is Reason.UNAVAILABLE:
                raise SystemExit(f"{self.name}: {decision.message}")
            return decision.effect is Effect.ALLOW

        async def ask() -> list[bool]:
            return [await one(requests[0])] if len(requests) == 1 else await asyncio.gather(*map(one, requests))

        return ask

    def prepare_unary(self, calls: list[Call]) -> Ask:
        request = self._request(calls[0]).SerializeToString()

        async def ask() -> list[bool]:
            return [(await self._unary(request)).effect == pb.EFFECT_ALLOW]

        return ask

    def raw(self, call: Call) -> RawRequest:
        # With no id, authz picks one: each of h2load's identical requests is a decision of its own.
        return RawRequest.of_message("/authz.v1.DecisionService/Check", self._request(call))

    async def recorded(self) -> int:
        counted = await self.admin.operator.CountDecisions(operator_pb2.CountDecisionsRequest(bucket_seconds=2**31 - 1))
        return sum(bucket.allowed + bucket.denied for bucket in counted.buckets)

    async def stop(self) -> None:
        self._client.close()
        for connection in {self._connection, self.admin}:
            await connection.close()
        await super().stop()

    def _connect(self, endpoint: Endpoint) -> None:
        self._connection = Connection(endpoint)
        self._client = DecisionClient(self._connection)
        channel = self._connection.replicas[0].channel()
        self._unary = channel.unary_unary("/authz.v1.DecisionService/Check", None, pb.CheckResponse.FromString)

    def _request(self, call: Call, token: str | None = None) -> pb.CheckRequest:
        arguments = ijson.dump({"ticket_id": call.ticket, "path": call.path})
        token = token or self.workload.tokens[call.session]
        return pb.CheckRequest(token=token, tool=call.tool, arguments_json=arguments)

    def _certificates(self, roles: tuple[Role, ...]) -> list[TlsFiles]:
        authority, made = CertificateAuthority.create(), []
        (self.folder / "ca.pem").write_bytes(authority.cert)
        for role in roles:
            issued = authority.issue(role, ["desk"], hosts=["127.0.0.1"] if role is Role.AUTHZ else [])
            made.append(TlsFiles(*(self.folder / name for name in ("ca.pem", f"{role}.pem", f"{role}.key"))))
            made[-1].cert.write_bytes(issued.cert)
            made[-1].key.write_bytes(issued.key)
        return made


class Floor(Capgate):
    checks_answers = False

    async def start(self) -> None:
        await self.spawn(sys.executable, Path(__file__).parent / "servers" / "empty_authz.py", self.socket)
        self._connect(Endpoint((f"unix:{self.socket}",), timeout=60))
        self.admin = self._connection
