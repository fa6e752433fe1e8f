"""Replicas of `serve authz` on one store, each on a private socket."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack, asynccontextmanager

from authz.client import Connection, DecisionClient, Endpoint
from authz.client.policy import apply_policy
from authz.config.file import Config
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from tests.authz.sample import CONFIG, PINS
from tests.faults.processes import Process
from tests.support.authz import Authz
from tests.support.tokens import SigningKey


class Cluster:
    def __init__(self, folder, count, plant, stack):
        self.folder = folder
        self.config = Config(folder / "capgate.yaml")
        self.key = SigningKey()
        self.replicas = [
            Process(folder, f"authz-{n}", "serve", "authz", "--listen", f"unix:{n}.sock", plant=plant)
            for n in range(count)
        ]
        self._stack = stack

    def connect(self, *replicas, timeout=60):
        """A client of these replicas, or else of all."""
        connection = Connection(Endpoint(tuple(each.address for each in replicas or self.replicas), timeout=timeout))
        authz = Authz(self.config, None, connection, DecisionClient(connection), self.key)
        self._stack.push_async_callback(connection.close)
        self._stack.callback(authz.client.close)
        return authz

    def add(self, name, *arguments, plant=None):
        """Another command in the same folder, which ends with the cluster."""
        process = Process(self.folder, name, *arguments, plant=plant)
        self._stack.push_async_callback(process.kill)
        return process


@asynccontextmanager
async def running_cluster(store="sqlite:authz.db", replicas=1, plant=None, config=CONFIG, pins=PINS):
    """With the policy in force and a key published. `authz` is a client of all the replicas."""
    async with AsyncExitStack() as stack:
        folder = platform.private_folder()
        stack.callback(shutil.rmtree, folder)
        (folder / "capgate.yaml").write_text(f"{config}store: {json.dumps(store)}\n")
        cluster = Cluster(folder, replicas, plant, stack)
        for replica in cluster.replicas:
            stack.push_async_callback(replica.kill)
        await asyncio.gather(*(replica.start() for replica in cluster.replicas))
        cluster.authz = cluster.connect()
        await apply_policy(cluster.authz.connection, cluster.config, pins)
        await cluster.authz.trust(cluster.key)
        yield cluster


async def fault_in_log(authz, checkpoint=()):
    """Empty if the log verifies."""
    steps = [step async for step in authz.operator.VerifyAudit(pb.VerifyAuditRequest(checkpoint=checkpoint))]
    assert steps[-1].done and steps[-1].total
    return steps[-1].fault
