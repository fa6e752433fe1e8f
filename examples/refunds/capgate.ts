// All that a back end needs of Capgate: tokens from `serve launcher`, and the webhook's events.
import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import * as oidc from "openid-client";

const launcher = await oidc.discovery(
  new URL("http://127.0.0.1:4001"),
  "helpdesk",
  undefined,
  oidc.ClientSecretBasic(process.env.HELPDESK_SECRET),
  { algorithm: "oauth2", execute: [oidc.allowInsecureRequests] }, // Plain HTTP is for loopback only.
);

/** Starts a session for the employee on one order. Keep the refresh token, and give the agent the access token. */
export function startSession(idToken: string, order: string) {
  return oidc.genericGrantRequest(launcher, "urn:ietf:params:oauth:grant-type:token-exchange", {
    subject_token: idToken,
    subject_token_type: "urn:ietf:params:oauth:token-type:id_token",
    profile: "support",
    ticket: order,
  });
}

export const renewSession = (refreshToken: string) => oidc.refreshTokenGrant(launcher, refreshToken);

/** The webhook's event, if Capgate signed it within the last five minutes. */
export function verifiedEvent(headers: IncomingHttpHeaders, body: string) {
  const { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": given } = headers;
  const key = Buffer.from(process.env.WEBHOOK_SECRET!.replace("whsec_", ""), "base64");
  const wanted = Buffer.from(`v1,${createHmac("sha256", key).update(`${id}.${time}.${body}`).digest("base64")}`);
  const signature = Buffer.from(String(given));
  const isSigned = signature.length === wanted.length && timingSafeEqual(signature, wanted);
  if (!isSigned || !(Math.abs(Date.now() / 1000 - Number(time)) < 300)) throw new Error("The event is not Capgate's.");
  return JSON.parse(body);
}
