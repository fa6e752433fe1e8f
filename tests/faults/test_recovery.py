"""What authz depends on is restarted, moved or full, and then comes back."""

import asyncio
import json
import resource
import shutil
import subprocess

import pytest

from tests.authz.sample import CONFIG, HANDBOOK
from tests.deploy.scraping import status_of
from tests.faults.cluster import fault_in_log, running_cluster
from tests.support.postgres import postgres_program, running_postgres, sql
from tests.support.waiting import eventually

MONITORED = CONFIG + 'telemetry: {metrics: "127.0.0.1:0"}\n'


async def reason(authz, token):
    return (await authz.check(token, *HANDBOOK)).reason


async def test_a_feed_misses_nothing_over_restarts_of_itself_and_of_its_replica(postgres):
    async with running_cluster(postgres.new_database(), replicas=2) as cluster:
        read_from, written_to = cluster.replicas
        (cluster.folder / "reader.yaml").write_text(f"version: 1\nauthz: {{address: '{read_from.address}'}}\n")
        command, token, ids = ("audit", "list", "--config", "reader.yaml"), await cluster.authz.mint(), []
        feed = cluster.add("feed", *command, "--kind", "decision", "--cursor", "cursor.json")
        follower = cluster.add("follower", *command, "--follow", "--json").spawn()

        async def burst(authz):
            ids.extend(each.id for each in await asyncio.gather(*(authz.check(token, *HANDBOOK) for _ in range(150))))

        def printed(process):
            return [json.loads(line) for line in process.log.read_text().split("\n")[:-1] if line.startswith("{")]

        await burst(cluster.authz)
        assert await feed.spawn().wait() == 0
        await eventually(lambda: len(printed(follower)) == len(ids))
        for stop in (read_from.kill, read_from.stop):
            await stop()
            await burst(cluster.connect(written_to))
            await read_from.start()
            await eventually(lambda: len(printed(follower)) >= len(ids) or not follower.is_alive)
            assert await feed.spawn().wait() == 0

        assert sorted(each["id"] for each in printed(follower)) == sorted(ids), follower.log.read_text()[-500:]
        assert sorted(each["body"]["id"] for each in printed(feed)) == sorted(ids)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It needs Linux to limit another process's files.")
async def test_authz_is_not_ready_while_its_files_cannot_grow():
    async with running_cluster(config=MONITORED) as cluster:
        authz, [replica], token = cluster.authz, cluster.replicas, await cluster.authz.mint()
        size = (cluster.folder / "authz.db-wal").stat().st_size
        resource.prlimit(replica.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        assert await reason(authz, token) == "unavailable"
        await eventually(lambda: status_of(replica, "/readyz") == 503)

        resource.prlimit(replica.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await eventually(lambda: status_of(replica, "/readyz") == 200)
        assert await reason(authz, token) == "allowed"
        assert await fault_in_log(authz) == ""


async def test_after_a_switch_over_authz_leaves_the_old_primary_that_is_now_read_only():
    with running_postgres() as old, running_postgres() as new:
        new.stop()
        hosts = ",".join(each.url("").rpartition("=")[2] for each in (old, new))
        url = f"{old.new_database().rpartition('=')[0]}={hosts}"
        async with running_cluster(url, config=MONITORED) as cluster:
            authz, [replica], token = cluster.authz, cluster.replicas, await cluster.authz.mint()
            assert await reason(authz, token) == "allowed"
            owner = (data := new.folder / "data").stat().st_uid
            shutil.rmtree(data)
            backup = [postgres_program("pg_basebackup"), "-d", old.url("postgres"), "-D", data, "-N", "-c", "fast"]
            subprocess.run(backup, check=True, user=owner, cwd=new.folder)

            sql(old.url("postgres"), "ALTER SYSTEM SET default_transaction_read_only = on")
            sql(old.url("postgres"), "SELECT pg_reload_conf()")
            await eventually(lambda: status_of(replica, "/readyz") == 503)
            new.start()
            await eventually(lambda: status_of(replica, "/readyz") == 200)
            assert await reason(authz, token) == "allowed"
            assert len(await authz.audit()) == 2
