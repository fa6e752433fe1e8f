// The tools' definitions on stdio, for `capgate pin`. It runs no tool.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { SERVER, TOOLS } from "./tools.mjs";

const server = new Server({ name: SERVER, version: "1.0.0" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: TOOLS.map((tool) => tool.definition) }));
await server.connect(new StdioServerTransport());
