"""A million decisions over 10,000 sessions, and the memory of `serve authz` on the way.

    python -m benchmarks.soak [--decisions N] [--sessions N] [--postgres]

Exits with 1 if the memory grows by more than 5% after the first 30% of the run, by when the caches are full.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil

from authz.client import Connection, DecisionClient
from authz.client.policy import apply_policy
from authz.client.settings import configured_endpoint
from authz.config.file import Config
from authz.system import platform
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Effect, Outcome, Reason
from tests.authz.sample import PINS
from tests.support.authz import Authz
from tests.support.cli import CAPGATE
from tests.support.postgres import running_postgres
from tests.support.tokens import SigningKey

CONFIG = """\
version: 1
authz: {address: "unix:authz.sock", timeout: 5m}
telemetry: {metrics: "127.0.0.1:0"}
profiles:
  soak:
    budget: {calls: 1000000}
    tools:
      desk/read_document:
        args: {path: {path: ["public/**"]}}
        when: principal.id != "nobody"
      billing/refund:
        limits: [{sum: amount, max: 1000000}]
      desk/edit_draft:
        approval: required
"""
TOOLS = ["desk/read_document", "billing/refund", "desk/edit_draft"]
IN_FLIGHT = 256
CALLS_PER_TOKEN = 20
SAMPLES = 10
WARM_SAMPLES = 3
MOST_GROWTH = 0.05


def call_for(number, turn):
    """Of ten calls in a session: six reads, two refunds, one denial, and one that waits for approval."""
    if turn % 10 < 6:
        return Effect.ALLOW, "desk/read_document", {"path": f"public/{number}.txt"}
    if turn % 10 < 8:
        return Effect.ALLOW, "billing/refund", {"amount": 1.25}
    if turn % 10 == 8:
        return Effect.DENY, f"desk/made_up_{number}", {}
    return Effect.PENDING, "desk/edit_draft", {"path": "drafts/reply.txt", "content": "Dear customer"}


class Load:
    def __init__(self, authz, sessions):
        self.counts = Counter()
        self._authz = authz
        self._tokens = [""] * sessions
        self._began = int(time.time())

    async def run(self, numbers):
        await asyncio.gather(*(self._work(numbers) for _ in range(IN_FLIGHT)))

    async def _work(self, numbers):
        for number in numbers:
            turn, session = divmod(number, len(self._tokens))
            if turn % CALLS_PER_TOKEN == 0:
                self._tokens[session] = self._mint(session)
            effect, tool, arguments = call_for(number, turn + session)
            decision = await self._authz.check(self._tokens[session], tool, arguments)
            assert decision.effect is effect and decision.reason is not Reason.UNAVAILABLE, decision
            self.counts[effect.value] += 1
            if tool == "billing/refund":
                await self._authz.client.report(decision.id, Outcome.DONE)

    def _mint(self, session):
        names = {"sid": f"s-{session}", "sub": f"user-{session}", "profile": "soak", "tools": TOOLS}
        return self._authz.key.mint(**names, auth_time=self._began, exp=int(time.time()) + limits.TOKEN_SECONDS - 5)


async def soak(config, process, decisions, sessions):
    """The resident memory after each tenth of the run."""
    async with Connection(configured_endpoint(config)) as connection:
        authz = Authz(config, None, connection, DecisionClient(connection), SigningKey())
        await apply_policy(connection, config, PINS)
        await authz.trust(authz.key)
        load, samples, started = Load(authz, sessions), [], time.monotonic()
        print("decisions  seconds  resident MiB  descriptors  threads")
        for tenth in range(SAMPLES):
            end = decisions * (tenth + 1) // SAMPLES
            await load.run(iter(range(decisions * tenth // SAMPLES, end)))
            samples.append(process.memory_info().rss / limits.MIB)
            seconds, held = time.monotonic() - started, f"{process.num_fds():11}  {process.num_threads():7}"
            print(f"{end:9,}  {seconds:7.0f}  {samples[-1]:12.1f}  {held}", flush=True)
        authz.client.close()
        last = [each async for each in connection.operator.VerifyAudit(pb.VerifyAuditRequest())][-1]
        assert not last.fault, last.fault
        print(f"{dict(load.counts)}. The log's {last.checked:,} records verify.")
        return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--postgres", action="store_true", help="on a throw-away PostgreSQL, not on SQLite")
    options = parser.parse_args()
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="capgate-soak-"))) / "capgate.yaml"
        store = stack.enter_context(running_postgres(True)).new_database() if options.postgres else "sqlite:authz.db"
        path.write_text(f"{CONFIG}store: {json.dumps(store)}\n")
        log = path.with_name("log")
        command = [*CAPGATE, "serve", "authz", "--config", path]
        service = stack.enter_context(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
        stack.callback(service.terminate)
        while '"listening"' not in log.read_text():
            assert service.poll() is None, log.read_text()
            time.sleep(0.05)
        samples = platform.run(soak(Config(path), psutil.Process(service.pid), options.decisions, options.sessions))
    growth = max(samples[WARM_SAMPLES:]) / samples[WARM_SAMPLES - 1] - 1
    print(f"Growth after the first {WARM_SAMPLES / SAMPLES:.0%}: {growth:+.1%}")
    sys.exit(growth > MOST_GROWTH)


if __name__ == "__main__":
    main()
