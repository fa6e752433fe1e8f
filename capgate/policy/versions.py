"""The versions of the policy that authz keeps."""

import bisect
import json

from authz.client import Connection
from authz.client.wire import seconds_of
from authz.policy.policy import Policy, UnsoundPolicy
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Refused


class Versions:
    """Version 0 is the empty policy that holds before the first apply."""

    def __init__(self, connection: Connection, listed: list[pb.PolicyVersion]) -> None:
        self.listed = sorted(listed, key=lambda each: each.version)
        self.newest = self.listed[-1].version if listed else 0
        self._connection = connection
        self._loaded = {0: Policy({}, {})}

    @classmethod
    async def read(cls, connection: Connection) -> "Versions":
        return cls(connection, list((await connection.operator.ListPolicies(pb.ListPoliciesRequest())).policies))

    async def get(self, version: int) -> Policy:
        if version not in self._loaded:
            stored = (await self._connection.operator.GetPolicy(pb.GetPolicyRequest(version=version))).policy
            try:
                self._loaded[version] = Policy(json.loads(stored.policy_json), json.loads(stored.pins_json), version)
            except UnsoundPolicy:
                raise Refused(f"This release cannot read version {version} of the policy. Upgrade Capgate.") from None
        return self._loaded[version]

    async def at(self, time: float) -> Policy:
        index = bisect.bisect_right(self.listed, time, key=lambda each: seconds_of(each.applied))
        return await self.get(self.listed[index - 1].version if index else 0)
