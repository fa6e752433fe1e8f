"""Cerbos and OPA, each with its token cache, its audit log on and its telemetry off."""

import asyncio
import json
from pathlib import Path
from typing import Any

import aiohttp
import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from authz.token.keys import public_jwk
from benchmarks.speed.contender import Ask, Contender, RawRequest, program
from benchmarks.speed.workload import Call

CERBOS = Path(__file__).parent / "node_modules/@cerbos/cerbos-linux-x64/cerbos-linux-x64"
_CACHED_TOKENS = 20_000
_CHECK_RESOURCES = "/cerbos.svc.v1.CerbosService/CheckResources"
_CERBOS_ALLOW = 1

_CERBOS_CONDITION = (
    "R.attr.tool in request.aux_data.jwt.tools && R.attr.ticket in request.aux_data.jwt.tickets"
    ' && R.attr.path.startsWith("public/") && !R.attr.path.contains("/../")'
)
_REGO = """
package capgate

claims := payload if {
    io.jwt.verify_eddsa(input.token, %s)
    payload := io.jwt.decode(input.token)[1]
    payload.exp * 1e9 > time.now_ns()
}

default allowed(_) := false

allowed(call) if {
    call.tool in claims.tools
    call.ticket in claims.tickets
    startswith(call.path, "public/")
    not contains(call.path, "/../")
}

answers := [allowed(call) | some call in input.calls]
"""


def _count_paths(log: Path) -> int:
    with log.open("rb") as file:
        return sum(line.count(b"public/") + line.count(b"private/a.txt") for line in file)


class Cerbos(Contender):
    async def start(self) -> None:
        (self.folder / "policies").mkdir()
        rule = {"actions": ["call"], "roles": ["agent"], "effect": "EFFECT_ALLOW"}
        rules = [rule | {"condition": {"match": {"expr": _CERBOS_CONDITION}}}]
        policy = {
            "apiVersion": "api.cerbos.dev/v1",
            "resourcePolicy": {"version": "default", "resource": "tool", "rules": rules},
        }
        keys = [{"id": "launcher", "local": {"file": "jwks.json"}}]
        config = {
            "server": {
                "grpcListenAddr": f"unix:{self.socket}",
                "httpListenAddr": f"unix:{self.socket}-http",
                "metricsEnabled": False,
            },
            "storage": {"driver": "disk", "disk": {"directory": "policies", "watchForChanges": False}},
            "auxData": {"jwt": {"cacheSize": _CACHED_TOKENS, "keySets": keys}},
            "audit": {"enabled": True, "accessLogsEnabled": False, "backend": "file", "file": {"path": "audit.log"}},
            "telemetry": {"disabled": True},
        }
        jwks = {"keys": [public_jwk(self.workload.key.x)]}
        for name, content in {"policies/tool.json": policy, "cerbos.yaml": config, "jwks.json": jwks}.items():
            (self.folder / name).write_text(json.dumps(content))
        await self.spawn(CERBOS, "server", "--config", "cerbos.yaml", "--log-level", "error")
        self._request_type, response_type = await asyncio.to_thread(self._message_types)
        self._channel = grpc.aio.insecure_channel(f"unix:{self.socket}", [("grpc.default_authority", "localhost")])
        self._check = self._channel.unary_unary(_CHECK_RESOURCES, None, response_type.FromString)

    def prepare(self, calls: list[Call]) -> Ask:
        request = self._request(calls).SerializeToString()

        async def ask() -> list[bool]:
            return [result.actions["call"] == _CERBOS_ALLOW for result in (await self._check(request)).results]

        return ask

    def raw(self, call: Call) -> RawRequest:
        return RawRequest.of_message(_CHECK_RESOURCES, self._request([call]))

    async def recorded(self) -> int:
        return _count_paths(self.folder / "audit.log")

    async def stop(self) -> None:
        await self._channel.close()
        await super().stop()

    def _message_types(self) -> list[Any]:
        with grpc.insecure_channel(f"unix:{self.socket}", [("grpc.default_authority", "localhost")]) as channel:
            grpc.channel_ready_future(channel).result(60)
            pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
            names = ("cerbos.request.v1.CheckResourcesRequest", "cerbos.response.v1.CheckResourcesResponse")
            return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]

    def _request(self, calls: list[Call]) -> Any:
        session = calls[0].session
        request = {
            "principal": {"id": f"user-{session}", "roles": ["agent"]},
            "resources": [
                {"actions": ["call"], "resource": {"kind": "tool", "id": str(number), "attr": _facts(call)}}
                for number, call in enumerate(calls)
            ],
            "auxData": {"jwt": {"token": self.workload.tokens[session], "keySetId": "launcher"}},
        }
        return json_format.ParseDict(request, self._request_type())


class Opa(Contender):
    """It has no batch API, so one query carries a list of calls."""

    _PATH = "/v1/data/capgate/answers"

    async def start(self) -> None:
        jwks = json.dumps({"keys": [public_jwk(self.workload.key.x)]})
        (self.folder / "policy.rego").write_text(_REGO % json.dumps(jwks))
        cache = {"inter_query_builtin_value_cache": {"named": {"io_jwt": {"max_num_entries": _CACHED_TOKENS}}}}
        (self.folder / "opa.yaml").write_text(json.dumps({"decision_logs": {"console": True}, "caching": cache}))
        await self.spawn(
            *(program("opa", "conda-forge's opa"), "run", "--server", "--addr", f"unix://{self.socket}"),
            *("--config-file", "opa.yaml", "--log-level", "error", "--skip-version-check", "policy.rego"),
        )
        self._http = aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(self.socket)))

    def prepare(self, calls: list[Call]) -> Ask:
        body = self._body(calls)

        async def ask() -> list[bool]:
            async with self._http.post(f"http://localhost{self._PATH}", data=body) as response:
                return list(json.loads(await response.read())["result"])

        return ask

    def raw(self, call: Call) -> RawRequest:
        return RawRequest(self._PATH, self._body([call]), grpc=False)

    async def recorded(self) -> int:
        return _count_paths(self.folder / "output")

    async def stop(self) -> None:
        await self._http.close()
        await super().stop()

    def _body(self, calls: list[Call]) -> bytes:
        token = self.workload.tokens[calls[0].session]
        return json.dumps({"input": {"token": token, "calls": list(map(_facts, calls))}}).encode()


def _facts(call: Call) -> dict[str, str]:
    return {"tool": call.tool, "ticket": call.ticket, "path": call.path}
