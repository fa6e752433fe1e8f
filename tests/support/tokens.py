"""Tokens made by the contract alone, so that a test can get any part of one wrong."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from authz.token.keys import base64url, thumbprint
from authz.vocabulary.ids import new_id


class SigningKey:
    def __init__(self, issuer="capgate"):
        self.issuer = issuer
        self.private = Ed25519PrivateKey.generate()
        self.x = base64url(self.private.public_key().public_bytes_raw())
        self.kid = thumbprint(self.x)

    def mint(self, header=None, **claims):
        """A claim or header field that is None is left out."""
        now = int(time.time())
        usual = {
            "iss": self.issuer,
            "aud": "capgate",
            "iat": now,
            "nbf": now,
            "exp": now + 600,
            "jti": new_id("t"),
            "sub": "alice",
            "profile": "support",
            "sid": new_id("s"),
            "auth_time": now,
            "tickets": ["T-100"],
            "tools": [],
        }
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        fields = {"typ": "capgate+jwt", "kid": self.kid} | (header or {})
        headers = {name: value for name, value in fields.items() if value is not None or name == "typ"}
        return jwt.encode(payload, self.private, "EdDSA", headers)


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


def kid_of(token):
    return jwt.get_unverified_header(token)["kid"]
