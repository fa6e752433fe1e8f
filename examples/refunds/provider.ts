// Stands in for your company's identity provider. It asks for no password.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const PEOPLE: Record<string, object> = {
  employee: { groups: ["support"], manager_email: "manager@corp.example" },
  manager: { groups: ["team-leads"] },
  "other-manager": { groups: ["team-leads"] },
  auditor: { groups: ["security"] },
};
const claimsOf = (login: string) => ({ email: `${login}@corp.example`, email_verified: true, ...PEOPLE[login] });

const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const provider = new Provider("http://127.0.0.1:4000", {
  clients: [
    {
      client_id: "helpdesk",
      client_secret: process.env.HELPDESK_LOGIN_SECRET,
      redirect_uris: ["http://127.0.0.1:4005/callback"],
    },
    {
      client_id: "capgate-console",
      client_secret: process.env.CONSOLE_SECRET,
      redirect_uris: ["http://127.0.0.1:4003/callback"],
    },
  ],
  jwks: { keys: [key] },
  cookies: { keys: [randomUUID()] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups", "manager_email"] },
  conformIdTokenClaims: false,
  expiresWithSession: () => false,
  ttl: { AccessToken: 3600, IdToken: 3600, Grant: 3600, Interaction: 3600, Session: 3600 },
  findAccount: (_, login) => ({ accountId: login, claims: () => ({ sub: login, ...claimsOf(login) }) }),
  features: { devInteractions: { enabled: false }, rpInitiatedLogout: { enabled: false } },
});

async function signIn(request: IncomingMessage, response: ServerResponse) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URLSearchParams(await text(request)).get("login") ?? "";
  if (!Object.hasOwn(PEOPLE, accountId)) {
    const buttons = Object.keys(PEOPLE).map((login) => `<p><button name="login" value="${login}">${login}</button>`);
    response.setHeader("content-type", "text/html");
    response.end(`<!doctype html><meta name="viewport" content="width=device-width">
      <h1>Sign in as</h1><form method="post">${buttons.join("")}</form>`);
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

/** GET /id-token/LOGIN gives the ID token that the back end would get from a sign-in, so that curl can play the back end. */
async function giveIdToken(login: string, response: ServerResponse) {
  if (!Object.hasOwn(PEOPLE, login)) return response.writeHead(404).end(`Name one of: ${Object.keys(PEOPLE).join(", ")}\n`);
  const token = new provider.IdToken({ sub: login, ...claimsOf(login) }, { client: await provider.Client.find("helpdesk") });
  token.scope = "openid email profile";
  response.end(await token.issue({ use: "idtoken" }));
}

const serveProtocol = provider.callback();
createServer((request, response) => {
  // It forgets who has signed in, so that you can play everyone in one browser.
  request.headers.cookie = request.headers.cookie?.replace(/\b_session[^;]*;? ?/g, "");
  if (request.url?.startsWith("/id-token/")) return giveIdToken(request.url.slice("/id-token/".length), response);
  if (!request.url?.startsWith("/interaction/")) return serveProtocol(request, response);
  signIn(request, response).catch((error) => response.writeHead(400).end(String(error)));
}).listen(4000, "127.0.0.1", () => console.log("listening"));
