// The official TypeScript client, for the server in its arguments. Each line of input is a method of the client and
// its parameters, and each line of output is the result or the error.
import { createInterface } from "node:readline";
import { Client } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/index.js";
import { StdioClientTransport } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/stdio.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport(JSON.parse(process.argv[2])));
for await (const line of createInterface({ input: process.stdin })) {
  const [method, params] = JSON.parse(line);
  try {
    console.log(JSON.stringify((await client[method](params ?? undefined)) ?? null));
  } catch (error) {
    // Each SDK that an error passes puts its code before the message.
    console.log(JSON.stringify({ error: error.message.replace(/^(MCP error -?\d+: )+/, "") }));
  }
}
await client.close();
