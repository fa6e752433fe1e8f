"""`capgate serve launcher` as a real process, and a back end's view of it."""

import re
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.cli import FORKED_CAPGATE
from tests.support.waiting import eventually

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ID_TOKEN = "urn:ietf:params:oauth:token-type:id_token"
SECRETS = {"helpdesk": "a secret: 100% +odd/&=é", "billing": "the secret of billing", "tools": "the secret of tools"}


@dataclass
class LauncherService:
    process: subprocess.Popen
    url: str
    log: Path
    http: httpx2.AsyncClient

    async def post(self, path, client="helpdesk", **form):
        return await self.http.post(self.url + path, data=form, auth=(client, SECRETS[client]))

    async def get(self, path, client=None):
        return await self.http.get(self.url + path, auth=client and (client, SECRETS[client]))

    async def exchange(self, subject_token, **form):
        defaults = {"grant_type": EXCHANGE, "subject_token_type": ID_TOKEN, "profile": "support"}
        return await self.post("/token", subject_token=subject_token, **defaults | form)

    async def start(self, subject_token, **form):
        return granted(await self.exchange(subject_token, **form))

    async def refresh(self, tokens, **form):
        return await self.post("/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **form)


def granted(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json().get("error")


@asynccontextmanager
async def serve_launcher(config, listen="127.0.0.1:0"):
    log = config.with_suffix(".log")
    with log.open("w") as output:
        command = [*FORKED_CAPGATE, "serve", "launcher", "--config", config, "--listen", listen]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def url():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://127.0.0.1:\d+", "".join(re.findall(r'.*"listening".*', log.read_text())))

    try:
        async with httpx2.AsyncClient(trust_env=False, timeout=120) as http:
            yield LauncherService(process, (await eventually(url))[0], log, http)
        process.terminate()
        await eventually(lambda: process.poll() is not None)
        assert process.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    finally:
        process.kill()
        process.wait()
