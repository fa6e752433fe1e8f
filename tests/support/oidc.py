"""A real OIDC provider for tests. Its sign-in page has one field, `login`, and takes any of its people."""

import base64
import hashlib
import json
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx2

from tests.support.programs import node_package, program

SECRET = "the secret of every client"
CALLBACK = "http://127.0.0.1/callback"


def person(name, *groups, **claims):
    return {"email": f"{name}@corp.example", "email_verified": True, "groups": list(groups), **claims}


PEOPLE = {
    "employee": person("employee", "support", manager_email="manager@corp.example"),
    "manager": person("manager", "team-leads"),
    "other-manager": person("other-manager", "team-leads"),
    "auditor": person("auditor", "security"),
    "admin": person("admin", "platform"),
    "unverified": person("manager", "team-leads", email_verified=False),
}


def client(name, *redirect_uris, **metadata):
    grants = ["authorization_code", "refresh_token"]
    uris = [CALLBACK, *redirect_uris]
    return {"client_id": name, "client_secret": SECRET, "redirect_uris": uris, "grant_types": grants, **metadata}


class Provider:
    def __init__(self, issuer):
        self.issuer = issuer

    def identity(self, *audience):
        """An `identity:` section for it."""
        return {
            "issuer": self.issuer,
            "audience": list(audience),
            "principal": "email",
            "attributes": {"groups": "groups", "manager": "manager_email"},
            "roles": {"approver": ["team-leads"], "auditor": ["security"], "admin": ["platform"]},
        }

    def change(self, **settings):
        """Takes `rotate`, `away`, `hanging`, `people`, `clients` or `ttl`. Gives the number of requests by path."""
        return httpx2.post(f"{self.issuer}/control", json=settings, timeout=60).json()

    def sign_in(self, authorization_url, login):
        """Does what a browser would at the provider, and gives the URL that it is then sent back to."""
        with httpx2.Client(timeout=60) as browser:
            url = httpx2.URL(authorization_url)
            while str(url).startswith(self.issuer):
                is_form = url.path.startswith("/interaction/")
                response = browser.post(url, data={"login": login}) if is_form else browser.get(url)
                assert response.is_redirect, response.text
                url = url.join(response.headers["location"])
        return url

    def tokens(self, login, client_id, **parameters):
        """The token response at the end of the code flow."""
        verifier = secrets.token_urlsafe(48)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"client_id": client_id, "response_type": "code", "redirect_uri": CALLBACK}
        query |= {"scope": "openid email profile", "code_challenge": challenge, "code_challenge_method": "S256"}
        code = self.sign_in(httpx2.URL(f"{self.issuer}/auth", params=query | parameters), login).params["code"]
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": CALLBACK, "code_verifier": verifier}
        credentials = (quote(client_id, safe=""), SECRET)
        return httpx2.post(f"{self.issuer}/token", data=form, auth=credentials, timeout=60).json()

    def id_token(self, login, client_id):
        return self.tokens(login, client_id)["id_token"]


@contextmanager
def running_provider(*clients, people=PEOPLE, ttl=None):
    """`ttl` has seconds by kind of token, such as {"AccessToken": 2}. Clients may also register themselves."""
    node_package("oidc-provider")
    claims = sorted({claim for each in people.values() for claim in each} - {"email", "email_verified"})
    settings = {"clients": clients, "people": people, "profile_claims": claims, "ttl": ttl}
    command = [program("node"), Path(__file__).with_name("oidc_provider.mjs"), json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Provider(process.stdout.readline().strip())
