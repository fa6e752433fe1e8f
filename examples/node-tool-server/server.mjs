// An MCP server on HTTP that has authz decide every call. The agent's token is the bearer credential.
import { createServer } from "node:http";
import { parseArgs } from "node:util";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { Guard } from "./guard.mjs";
import { factsOf, SERVER, TOOLS } from "./tools.mjs";

const text = (fallback) => ({ type: "string", default: fallback });
const { values: options } = parseArgs({
  options: {
    port: text("8080"),
    address: text("127.0.0.1:7443"),
    ca: text("certs/ca.pem"),
    cert: text("certs/tool-server-orders.pem"),
    key: text("certs/tool-server-orders.key"),
  },
});
const guard = new Guard(options);

// The low-level Server, since it hands over the arguments as they came.
function serverFor(token) {
  const server = new Server({ name: SERVER, version: "1.0.0" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, async () => ({ tools: await guard.listTools(token, SERVER) }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    const tool = TOOLS.find(({ definition }) => definition.name === params.name);
    return guard.call(token, `${SERVER}/${params.name}`, params.arguments ?? {}, factsOf, tool?.run);
  });
  return server;
}

async function handle(request, response) {
  const token = /^Bearer (\S+)$/i.exec(request.headers.authorization ?? "")?.[1];
  if (request.headers.origin) return response.writeHead(403).end(); // No web page has any business here.
  if (!token) return response.writeHead(401, { "WWW-Authenticate": "Bearer" }).end();
  if (request.method !== "POST") return response.writeHead(405, { Allow: "POST" }).end();

  // One server a request, so that no state passes from one token to another.
  const server = serverFor(token);
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined, enableJsonResponse: true });
  response.on("close", () => server.close());
  await server.connect(transport);
  await transport.handleRequest(request, response);
}

const http = createServer((request, response) => handle(request, response).catch(() => response.destroy()));
http.listen(Number(options.port), "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
