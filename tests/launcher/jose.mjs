// Verifies one of our tokens with `jose`, and makes another by the documented format alone.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { createRequire } from "node:module";

const jose = await import(pathToFileURL(createRequire(`${process.argv[2]}/`).resolve("jose")));
const { token, jwks, issuer } = JSON.parse(readFileSync(0, "utf8"));
const expected = { issuer, audience: "capgate", typ: "capgate+jwt", algorithms: ["EdDSA"] };
const { payload } = await jose.jwtVerify(token, jose.createLocalJWKSet(jwks), expected);

const { publicKey, privateKey } = await jose.generateKeyPair("EdDSA");
const jwk = await jose.exportJWK(publicKey);
const now = Math.floor(Date.now() / 1000);
const claims = { profile: "support", sid: crypto.randomUUID(), auth_time: now, tickets: [], tools: ["desk/read_document"] };
const made = await new jose.SignJWT(claims)
  .setProtectedHeader({ alg: "EdDSA", typ: "capgate+jwt", kid: await jose.calculateJwkThumbprint(jwk) })
  .setIssuer("node")
  .setAudience("capgate")
  .setSubject("bob")
  .setJti(crypto.randomUUID())
  .setIssuedAt(now)
  .setNotBefore(now)
  .setExpirationTime(now + 300)
  .sign(privateKey);
console.log(JSON.stringify({ payload, made, x: jwk.x }));
