// A back end with nothing but openid-client. It prints what each step gave.
import { createRequire } from "node:module";

const require = createRequire(new URL("../node/", import.meta.url));
const oauth = await import(require.resolve("openid-client"));
const jose = await import(require.resolve("jose"));
const { url, secret, idToken } = JSON.parse(process.argv[2]);

const results = [];
for (const [authentication, algorithm] of [
  [oauth.ClientSecretBasic(secret), "oauth2"],
  [undefined, undefined],
]) {
  const options = { algorithm, execute: [oauth.allowInsecureRequests] };
  const launcher = await oauth.discovery(new URL(url), "helpdesk", secret, authentication, options);
  const form = new URLSearchParams({
    subject_token: idToken,
    subject_token_type: "urn:ietf:params:oauth:token-type:id_token",
    profile: "support",
  });
  for (const ticket of ["T-100", "T-200"]) form.append("ticket", ticket);
  const first = await oauth.genericGrantRequest(launcher, "urn:ietf:params:oauth:grant-type:token-exchange", form);
  const second = await oauth.refreshTokenGrant(launcher, first.refresh_token);
  const keys = jose.createRemoteJWKSet(new URL(launcher.serverMetadata().jwks_uri));
  const { payload } = await jose.jwtVerify(second.access_token, keys);
  await oauth.tokenRevocation(launcher, first.refresh_token);
  const ended = await oauth.refreshTokenGrant(launcher, first.refresh_token).catch((error) => error.error);
  const own = await oauth.clientCredentialsGrant(launcher, { profile: "reader" });
  const principals = [payload.sub, jose.decodeJwt(own.access_token).sub];
  results.push({ same: payload.sid === first.session, tickets: payload.tickets, principals, ended });
}
console.log(JSON.stringify(results));
