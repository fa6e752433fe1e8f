"""A launcher on another host: `serve authz`, mutual TLS, and nothing but a launcher's certificate."""

import subprocess

from authz.client.embedded import connect
from authz.client.policy import apply_policy
from authz.config.file import Config
from tests.launcher.service import SECRETS, granted, serve_launcher
from tests.launcher.support import PROFILES, SERVERS, agent
from tests.support.cli import CAPGATE, capgate
from tests.support.programs import free_port
from tool_server.pinning import pin_new_servers


async def test_a_launchers_certificate_is_enough_to_run_delegate_rotate_and_serve(project):
    address = f"localhost:{free_port()}"

    def config_for(name, *issued, rest=""):
        capgate(project, "certs", "issue", *issued, "--out", name)
        credentials = f"ca: certs/ca.pem, cert: {name}.pem, key: {name}.key"
        (project / f"{name}.yaml").write_text(f"{SERVERS}authz: {{address: '{address}', {credentials}}}\n{rest}")

    def on_host(*arguments, **options):
        return capgate(project, "--config", "host.yaml", *arguments, **options).stdout

    config = Config(project / "capgate.yaml")
    async with connect(config) as store:
        await apply_policy(store, config, await pin_new_servers(config))
    capgate(project, "certs", "init")
    config_for("authz", "authz", "--host", "localhost", rest=PROFILES)
    clients = f"launcher: {{clients: {{billing: {{secret: {SECRETS['billing']}, profiles: [support]}}}}}}"
    config_for("host", "launcher", "build-7", rest=f"signer: {{issuer: build-7}}\n{clients}\n")

    serve = [*CAPGATE, "serve", "authz", "--config", "authz.yaml"]
    with subprocess.Popen(serve, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as authz:
        try:
            assert any('"listening"' in line for line in authz.stdout)
            grant = ("--profile", "support", "--principal", "alice", "--ticket", "T-100")
            script = 'print(call("read_ticket", ticket_id="T-100")["_meta"]["capgate/decision"]["effect"])'
            assert on_host("run", *grant, *agent(script)) == "allow\n"
            parent = on_host("token", "mint", *grant)
            on_host("keys", "rotate")
            child = on_host("token", "mint", "--parent", "-", "--no-tickets", input=parent)
            assert "tickets    none" in on_host("token", "inspect", "-", input=child)
            async with serve_launcher(project / "host.yaml") as service:
                form = {"grant_type": "client_credentials", "profile": "support"}
                tokens = granted(await service.post("/token", "billing", **form))
                granted(await service.refresh(tokens, client="billing"))
                granted(await service.post("/revoke", "billing", token=tokens["access_token"]))
                assert "is ended" in (await service.refresh(tokens, client="billing")).text
                assert (await service.get("/approvals/a-none", "billing")).status_code == 404
                assert (await service.get("/readyz")).status_code == 200
                assert "not in the audit log" not in service.log.read_text()
        finally:
            authz.terminate()
