// Your CRM: an ordinary MCP server, which knows nothing of Capgate. It appends each refund to refunds.jsonl.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

function crm() {
  const server = new McpServer({ name: "crm", version: "1.0.0" });
  const inputSchema = { order: z.string(), amount: z.number() };
  server.registerTool("refund", { description: "Refund an order.", inputSchema }, ({ order, amount }, { requestInfo }) => {
    const { "x-user": by, "idempotency-key": key } = requestInfo!.headers;
    appendFileSync("refunds.jsonl", `${JSON.stringify({ order, amount, by, key })}\n`);
    return { content: [{ type: "text", text: `Refunded ${amount} on ${order} for ${by}.` }] };
  });
  return server;
}

createServer(async (request, response) => {
  // Only Capgate has this secret. That is why the CRM can believe the X-User header.
  if (request.headers.authorization !== `Bearer ${process.env.CRM_SECRET}`) return response.writeHead(401).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await crm().connect(transport);
  await transport.handleRequest(request, response);
}).listen(4004, "127.0.0.1", () => console.log("listening"));
