"""`serve tools` refuses to start in vain, and leaves nothing behind when it is killed."""

import asyncio
import json
import sys

import psutil

from authz.formats.roles import Role
from authz.vocabulary import limits
from capgate.operator.certificates import CertificateFolder
from tests.authz.sample import server, tool
from tests.faults.cluster import running_cluster
from tests.faults.desk import call_tool
from tests.faults.processes import Process
from tests.support.programs import free_port, is_alive
from tests.support.waiting import eventually

BUSY = [sys.executable, "-c", "import time; time.sleep(300)"]
"""It does not read its input, so it would never notice that the tool server has gone."""


async def test_no_upstream_is_left():
    config = f"""\
version: 1
authz: {{address: "unix:0.sock", timeout: 1m}}
servers: {{busy: {{command: {json.dumps(BUSY)}}}}}
profiles: {{support: {{tools: {{busy/work: {{}}}}}}}}
"""
    async with running_cluster(config=config, pins={"busy": server(tool("work"))}) as cluster:
        tools = await cluster.add("tools", "serve", "tools", "--listen", "127.0.0.1:0").start()
        calling = asyncio.create_task(call_tool(tools.address, await cluster.authz.mint(), "work", {}))
        family = psutil.Process(tools.pid)
        [upstream] = await eventually(lambda: [each for each in family.children() if each.cmdline() == BUSY])
        try:
            await asyncio.sleep(0.5)  # The warden is told of a process just after its start.
            await tools.kill()
            await eventually(lambda: not is_alive(upstream))
        finally:
            calling.cancel()
            await asyncio.gather(calling, return_exceptions=True)
            if is_alive(upstream):
                upstream.kill()


async def test_a_certificate_that_does_not_name_a_server_stops_the_start(tmp_path):
    certificates = CertificateFolder(tmp_path / "certs")
    certificates.create_authority("capgate")
    certificates.issue(Role.TOOL_SERVER, ["crm"], (), limits.HOUR, tmp_path / "tls")
    authz = {"address": f"127.0.0.1:{free_port()}", "ca": "certs/ca.pem", "cert": "tls.pem", "key": "tls.key"}
    config = {"version": 1, "authz": authz, "servers": {"desk": {"builtin": "desk"}}}
    (tmp_path / "capgate.yaml").write_text(json.dumps(config))
    tools = Process(tmp_path, "tools", "serve", "tools", "--listen", "127.0.0.1:0").spawn()
    try:
        assert await tools.wait() == 2
    finally:
        await tools.kill()
    assert 'tls.pem does not name "desk"' in tools.log.read_text()
