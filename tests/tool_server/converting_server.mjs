// A server on the TypeScript SDK whose zod types convert what is sent. Each tool writes down what it got.
import { appendFileSync } from "node:fs";
import { createRequire } from "node:module";

const [peers, log] = process.argv.slice(2);
const require = createRequire(`${peers}/`);
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = require("zod");

const server = new McpServer({ name: "converting", version: "1" });
const answer = (text) => ({ content: [{ type: "text", text }] });
const numberOrText = z.union([z.coerce.number(), z.string()]);

// Many servers do this for clients that send every list and object as text.
function parsingText(type) {
  return z.preprocess((value) => {
    try {
      return JSON.parse(value);
    } catch {
      return value;
    }
  }, type);
}

const tools = {
  branches: parsingText(z.union([z.string(), z.array(z.string())])),
  anything: parsingText(z.any()),
  options: parsingText(z.union([z.object({ force: z.boolean() }), z.string()])),
  maybe: parsingText(z.string().nullable()),
  content: z.string(),
  optional_content: z.string().nullable(),
  nested: z.record(z.string(), z.any()),
  port: numberOrText,
  guarded_port: numberOrText,
  forbidden_port: numberOrText,
  short: numberOrText,
  force: z.union([z.boolean(), z.stringbool()]),
  amount: numberOrText,
  account: z.string().toLowerCase().transform((id) => id.replaceAll("-", "")),
  branch: z.string().trim(),
  command: z.string().trim(),
  key: z.string().trim(),
  delete: z.number(),
  forbidden_id: z.guid().toLowerCase(),
  moment: z.preprocess((text) => new Date(Number(text) * 1000 || text).toISOString().replace(".000", ""), z.iso.datetime()),
  recipient: z.union([z.object({ channel: z.string() }), z.object({ email: z.string() })]),
  push: z.object({ branch: z.string().default("main") }),
  public_url: z.url({ normalize: true }),
  other_url: z.url({ normalize: true }),
};
for (const [name, type] of Object.entries(tools)) {
  server.registerTool(name, { inputSchema: { value: type } }, ({ value }) => {
    appendFileSync(log, `${JSON.stringify(value)}\n`);
    return answer("Done.");
  });
}
server.registerTool("search", {}, () => answer('{"ids": [7, 1234567890123456789]}'));
await server.connect(new StdioServerTransport());
