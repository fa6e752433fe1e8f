"""An MCP server on the official SDK that takes only the access tokens of one OAuth issuer.

It serves Streamable HTTP at /mcp and HTTP+SSE at /sse. With no issuer it takes anyone.
"""

import sys

import jwt
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context

port, path, *issuer = sys.argv[1:]
URL = f"http://127.0.0.1:{port}{path}"


class Verifier:
    def __init__(self):
        self.keys = jwt.PyJWKClient(f"{issuer[0]}/jwks")

    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, self.keys.get_signing_key_from_jwt(token), audience=URL, issuer=issuer[0])
        except jwt.PyJWTError:
            return None
        return AccessToken(token=token, client_id=claims["client_id"], scopes=["mcp"], subject=claims["sub"])


if issuer:
    auth = AuthSettings(issuer_url=issuer[0], resource_server_url=URL, required_scopes=["mcp"])
    server = MCPServer("account", token_verifier=Verifier(), auth=auth)
else:
    server = MCPServer("account")


@server.tool()
async def whoami(context: Context) -> str:
    await context.report_progress(1, 2)
    token = get_access_token()
    return token.subject if token else context.request_context.request.headers.get("x-user", "")


app = server.sse_app() if path == "/sse" else server.streamable_http_app()
uvicorn.run(app, port=int(port), log_level="critical")
