// Your back end. It signs the employee in, runs an agent on her behalf, and shows what happens.
import { randomUUID } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import * as oidc from "openid-client";
import { refund } from "./agent.ts";
import { renewSession, startSession, verifiedEvent } from "./capgate.ts";

const HOME = "http://127.0.0.1:4005";
const ORDER = "O-100";
const provider = await oidc.discovery(
  new URL("http://127.0.0.1:4000"),
  "helpdesk",
  undefined,
  oidc.ClientSecretBasic(process.env.HELPDESK_LOGIN_SECRET),
  { execute: [oidc.allowInsecureRequests] },
);

type Visit = { verifier: string; idToken?: string; refreshToken?: string };
const visits = new Map<string, Visit>();
const news: { text: string; link?: string }[] = [];

async function runAgent(visit: Visit, amount: number) {
  const tokens = await (visit.refreshToken ? renewSession(visit.refreshToken) : startSession(visit.idToken!, ORDER));
  visit.refreshToken = tokens.refresh_token ?? visit.refreshToken;
  news.push({ text: `The agent: ${await refund(tokens.access_token, ORDER, amount)}` });
}

function hear({ type, approval, approvers, url }: any) {
  if (type === "approval.requested") news.push({ text: `To ${approvers.join(", ")}: please review.`, link: url });
  if (type === "approval.settled") news.push({ text: `Request ${approval.id}: ${approval.outcome ?? approval.state}.` });
}

async function beginSignIn(response: ServerResponse) {
  const [id, verifier] = [randomUUID(), oidc.randomPKCECodeVerifier()];
  visits.set(id, { verifier });
  const url = oidc.buildAuthorizationUrl(provider, {
    redirect_uri: `${HOME}/callback`,
    scope: "openid email profile",
    code_challenge: await oidc.calculatePKCECodeChallenge(verifier),
    code_challenge_method: "S256",
  });
  response.writeHead(303, { location: url.href, "set-cookie": `helpdesk=${id}; HttpOnly; SameSite=Lax` }).end();
}

function page() {
  const escaped = (text: string) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
  const items = news.map(({ text, link }) => `<li>${escaped(text)} ${link ? `<a href="${escaped(link)}">Open</a>` : ""}`);
  return `<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">
    <h1>Order ${ORDER}</h1>
    <form method="post"><label>Amount <input name="amount" type="number" value="50"></label>
    <button>Ask the agent to refund it</button></form>
    <ol>${items.join("")}</ol><a href="/">Refresh</a>`;
}

async function route(request: IncomingMessage, response: ServerResponse) {
  const url = new URL(request.url!, HOME);
  const visit = visits.get(request.headers.cookie?.match(/\bhelpdesk=([\w-]+)/)?.[1] ?? "");
  if (url.pathname === "/webhook") {
    hear(verifiedEvent(request.headers, await text(request)));
    return response.end();
  }
  if (url.pathname === "/callback" && visit) {
    visit.idToken = (await oidc.authorizationCodeGrant(provider, url, { pkceCodeVerifier: visit.verifier })).id_token;
  } else if (url.pathname !== "/") {
    return response.writeHead(404).end();
  } else if (!visit?.idToken) {
    return beginSignIn(response);
  } else if (request.method === "POST") {
    await runAgent(visit, Number(new URLSearchParams(await text(request)).get("amount")));
  } else {
    return response.writeHead(200, { "content-type": "text/html" }).end(page());
  }
  response.writeHead(303, { location: "/" }).end();
}

createServer((request, response) =>
  route(request, response).catch((error) =>
    response.writeHead(400, { "content-type": "text/plain" }).end(error.error_description ?? String(error)),
  ),
).listen(4005, "127.0.0.1", () => console.log("listening"));
