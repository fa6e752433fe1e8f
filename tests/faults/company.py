"""All four services with a real OIDC provider, and their users: a back end, approvers and a reader of the log."""

import asyncio
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass

import httpx2

from authz.vocabulary import limits
from tests.faults import kill_points
from tests.faults.cluster import Cluster
from tests.faults.desk import CONFIG, running_desk
from tests.faults.processes import Process, promptly
from tests.launcher.service import EXCHANGE, ID_TOKEN
from tests.support import oidc

_CONSOLE_URL = oidc.CALLBACK.removesuffix("/callback")
"""The console's public name. Its port changes with each start, so `Approver` does a proxy's job too."""
_SIGN_IN_SECONDS = 7 * limits.DAY
"""No run is so long that a sign-in expires in it."""


class NoAnswer(Exception):
    """The service has died, or says that authz has. It is worth trying again."""


class WebClient:
    def __init__(self, service, http):
        self._service, self._http = service, http

    async def request(self, method, path, expected=200, **options):
        try:
            response = await self._http.request(method, self._service.address + path, **options)
        except httpx2.TransportError as error:
            raise NoAnswer(repr(error)) from None
        if response.status_code == 503:
            raise NoAnswer(response.text)
        assert response.status_code == expected, f"{method} {path}: {response.status_code} {response.text}"
        return response


class BackEnd(WebClient):
    """The launcher's client, which acts for one employee."""

    def __init__(self, launcher, http, id_token):
        super().__init__(launcher, http)
        self._id_token = id_token

    async def exchange(self, context):
        form = {"grant_type": EXCHANGE, "subject_token_type": ID_TOKEN, "subject_token": self._id_token}
        form |= {"profile": "support", "ticket": "T-100", "context": context}
        return (await self.request("POST", "/token", data=form)).json()

    async def refresh(self, refresh_token, expected=200):
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        return (await self.request("POST", "/token", expected, data=form)).json()

    async def revoke(self, refresh_token):
        await self.request("POST", "/revoke", data={"token": refresh_token})

    async def look_up(self, approval):
        return (await self.request("GET", f"/approvals/{approval}")).json()


class Approver(WebClient):
    """A person's browser at the console."""

    def __init__(self, console, http, provider, login):
        super().__init__(console, http)
        self.name = oidc.PEOPLE[login]["email"]
        self._provider, self._login = provider, login

    async def sign_in(self):
        self._http.cookies.clear()
        to_provider = (await self.request("GET", "/", 303)).headers["location"]
        back = await asyncio.to_thread(self._provider.sign_in, to_provider, self._login)
        await self.request("GET", back.raw_path.decode(), 303)

    async def form_to_approve(self, approval):
        page = (await self.request("GET", f"/approvals/{approval}")).text
        form = re.search(r'<form [^>]*class="approve">.*?</form>', page, re.DOTALL)
        assert form, page
        return dict(re.findall(r'name="(\w+)" value="([^"]*)"', form[0]))

    async def submit(self, approval, form):
        """Gives the path of the page that confirms it."""
        response = await self.request(
            "POST", f"/approvals/{approval}", 303, data=form, headers={"origin": _CONSOLE_URL}
        )
        return response.headers["location"]


@dataclass
class Company:
    cluster: Cluster
    services: dict[str, Process]
    feed: Process
    back_end: BackEnd
    approvers: list[Approver]
    settlements: dict[str, list[dict]]
    """By request, the `approval` of each `approval.settled` that the webhook has delivered."""


@asynccontextmanager
async def running_company():
    """Each service has its kill points planted, and the approvers are signed in."""
    async with AsyncExitStack() as stack:
        clients = map(oidc.client, ("helpdesk", "console"))
        provider = stack.enter_context(oidc.running_provider(*clients, ttl={"IdToken": _SIGN_IN_SECONDS}))
        webhook_url, settlements = await stack.enter_async_context(_receiving_webhook())
        plants = (kill_points.plant_in_authz, kill_points.plant_in_tool_server)
        cluster = await stack.enter_async_context(running_desk(*plants, _config(provider, webhook_url)))

        listen = ("--listen", "127.0.0.1:0")
        launcher = cluster.add("launcher", "serve", "launcher", *listen, plant=kill_points.plant_in_launcher)
        console = cluster.add("console", "serve", "console", *listen, plant=kill_points.plant_in_console)
        feed = cluster.add("feed", "audit", "list", "--follow", "--cursor", "feed.cursor").spawn()
        await asyncio.gather(launcher.start(), console.start(), promptly((cluster.folder / "feed.cursor").exists))

        async def http(**options):
            client = httpx2.AsyncClient(verify=False, trust_env=False, timeout=60, **options)
            return await stack.enter_async_context(client)

        id_token = provider.id_token("employee", "helpdesk")
        back_end = BackEnd(launcher, await http(auth=("helpdesk", oidc.SECRET)), id_token)
        approvers = [Approver(console, await http(), provider, login) for login in ("manager", "other-manager")]
        for approver in approvers:
            await approver.sign_in()
        services = {"authz": cluster.replicas[0], "tools": cluster.tools, "launcher": launcher, "console": console}
        yield Company(cluster, services, feed, back_end, approvers, settlements)


def _config(provider, webhook_url):
    helpdesk = {"secret": oidc.SECRET, "profiles": ["support"]}
    sections = {
        "identity": provider.identity("helpdesk", "console"),
        "signer": {"issuer": "launcher"},  # The cluster holds the default issuer's key itself.
        "launcher": {"clients": {"helpdesk": helpdesk}, "reauthenticate_after": f"{_SIGN_IN_SECONDS}s"},
        "console": {"url": _CONSOLE_URL, "client_id": "console", "client_secret": oidc.SECRET},
        "webhook": {"url": webhook_url, "secret": oidc.SECRET},
    }
    return CONFIG + "".join(f"{name}: {json.dumps(section)}\n" for name, section in sections.items())


@asynccontextmanager
async def _receiving_webhook():
    settlements = {}

    async def receive(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):  # authz may die as it sends.
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            event = json.loads(await reader.readexactly(int(length)))
            if event["type"] == "approval.settled":
                settlements.setdefault(event["approval"]["id"], []).append(event["approval"])
            writer.write(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")

    async with await asyncio.start_server(receive, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", settlements
