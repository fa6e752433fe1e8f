"""A real authz process with a published key, for tests that need no launcher."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from authz.client import Connection, DecisionClient
from authz.client.embedded import EmbeddedAuthz
from authz.client.policy import apply_policy
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats import ijson
from authz.v1 import decision_pb2, operator_pb2
from tests.support.tokens import SigningKey


@dataclass
class Authz:
    config: Config
    embedded: EmbeddedAuthz | None
    connection: Connection
    client: DecisionClient
    key: SigningKey

    @property
    def operator(self):
        return self.connection.operator

    async def trust(self, key):
        await self.operator.PublishKey(operator_pb2.PublishKeyRequest(issuer=key.issuer, x=key.x))
        await self.operator.ActivateKey(operator_pb2.ActivateKeyRequest(kid=key.kid))

    async def mint(self, profile="support", **claims):
        """A token for a new session, with all of the profile's tools."""
        granted = await self.operator.GetProfile(operator_pb2.GetProfileRequest(profile=profile))
        return self.key.mint(**{"profile": profile, "tools": list(granted.tools)} | claims)

    async def check(self, token, tool, arguments, resource=None, **fields):
        return await self.client.check(check_request(token, tool, arguments, resource, **fields))

    async def approval(self, id):
        return (await self.operator.GetApproval(operator_pb2.GetApprovalRequest(id=id))).approval

    async def approve(self, id):
        request = operator_pb2.ApproveRequest(id=id, digest=(await self.approval(id)).digest)
        return (await self.operator.Approve(request)).approval

    async def audit(self, kinds=("decision",), **filters):
        """The bodies of the matching records; a decision's with its `outcome`."""
        pages = self.operator.ListAudit(operator_pb2.ListAuditRequest(kinds=kinds, **filters))
        records = [plain(record) async for page in pages for record in page.records]
        return [{"outcome": record["outcome"]} | record["body"] for record in records]


def check_request(token, tool, arguments, resource=None, **fields):
    return decision_pb2.CheckRequest(
        token=token,
        tool=tool,
        arguments_json=arguments if isinstance(arguments, bytes) else ijson.dump(arguments),
        resource_json=ijson.dump(resource) if resource else b"",
        **fields,
    )


@asynccontextmanager
async def running_authz(config_path, pins=None, key=None):
    """Applies the config's policy if `pins` are given, and publishes a new key unless `key` is."""
    config = Config(config_path)
    embedded = EmbeddedAuthz(config)
    try:
        async with Connection(await embedded.endpoint()) as connection:
            authz = Authz(config, embedded, connection, DecisionClient(connection), key or SigningKey())
            if pins is not None:
                await apply_policy(connection, config, pins)
            if key is None:
                await authz.trust(authz.key)
            yield authz
            authz.client.close()
    finally:
        await embedded.stop()
