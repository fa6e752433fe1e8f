// The TypeScript SDK with its own OAuth flow. It prints where to sign in, reads the code, and prints a tool's result.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../node/", import.meta.url));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { UnauthorizedError } = require("@modelcontextprotocol/sdk/client/auth.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const [url, redirectUrl] = process.argv.slice(2);
const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: {
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => (saved.verifier = verifier),
  redirectToAuthorization: (address) => console.log(String(address)),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "stock", version: "1" });

const first = transport();
await newClient()
  .connect(first)
  .catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
for await (const code of createInterface({ input: process.stdin })) await first.finishAuth(code);

const client = newClient();
await client.connect(transport());
const call = () => client.callTool({ name: "read_document", arguments: { path: "public/handbook.txt" } });
const results = [await call()];
saved.tokens.access_token = "no longer any good"; // The 401 makes the SDK use its refresh token.
results.push(await call());
console.log(JSON.stringify(results.map((result) => result._meta["capgate/decision"].reason)));
await client.close();
