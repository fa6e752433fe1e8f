// A real OIDC provider (npm's oidc-provider) on loopback. oidc.py starts it, and describes the settings.
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { json, text } from "node:stream/consumers";

const require = createRequire(new URL("../node/", import.meta.url));
const { default: Provider } = await import(require.resolve("oidc-provider"));

let settings = JSON.parse(process.argv[2]);
const keys = [];
const counts = {};
let provider, handle;

const claimsOf = (login) => settings.people[login] && { sub: login, ...settings.people[login] };
const lifetime = (kind) => () => settings.ttl?.[kind] ?? 3600;

function rotate() {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  keys.unshift({ ...privateKey.export({ format: "jwk" }), kid: randomUUID(), use: "sig" });
  provider = new Provider(issuer, {
    clients: settings.clients,
    jwks: { keys },
    cookies: { keys: ["for tests alone"] },
    claims: { openid: ["sub"], email: ["email", "email_verified"], profile: settings.profile_claims },
    scopes: ["openid", "offline_access", "mcp"],
    conformIdTokenClaims: false,
    findAccount: (_, login) => claimsOf(login) && { accountId: login, claims: () => claimsOf(login) },
    extraTokenClaims: (_, token) => settings.people[token.accountId],
    issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
    rotateRefreshToken: true,
    expiresWithSession: () => false,
    ttl: Object.fromEntries(
      ["AccessToken", "IdToken", "RefreshToken", "Grant", "Session", "Interaction"].map((k) => [k, lifetime(k)]),
    ),
    renderError: (ctx, out) => (ctx.body = out),
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true },
      rpInitiatedLogout: {
        logoutSource: (ctx, form) =>
          (ctx.body = `<!doctype html>${form}<button form="op.logoutForm" name="logout" value="yes">Sign out</button>`),
        postLogoutSuccessSource: (ctx) => (ctx.body = "Signed out."),
      },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ scope: "mcp", audience, accessTokenFormat: "jwt" }),
      },
    },
  });
  handle = provider.callback();
}

async function interact(request, response) {
  const { prompt, params, session } = await provider.interactionDetails(request, response);
  if (prompt.name === "login" && request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<!doctype html><form method="post"><input name="login"><button>Sign in</button></form>');
  }
  const accountId = prompt.name === "login" ? new URLSearchParams(await text(request)).get("login") : session.accountId;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "openid");
  if (params.resource) grant.addResourceScope(params.resource, "mcp");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const server = createServer(async (request, response) => {
  const path = request.url.split("?")[0];
  counts[path] = (counts[path] ?? 0) + 1;
  if (path === "/control") {
    const changes = await json(request);
    settings = { ...settings, ...changes };
    if (changes.rotate || changes.clients) rotate();
    return response.end(JSON.stringify(counts));
  }
  if (settings.away) return request.socket.destroy();
  if (settings.hanging) return;
  if (!path.startsWith("/interaction/")) return handle(request, response);
  await interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
});
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
rotate();
console.log(issuer);
process.stdin.on("end", process.exit).resume();
