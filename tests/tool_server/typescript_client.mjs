// The official TypeScript client: starts the command in its arguments, and prints what it saw.
import { Client } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/index.js";
import { StdioClientTransport } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/stdio.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
const results = [];
for (const path of ["public/handbook.txt", "private/customer-secrets.txt"]) {
  results.push(await client.callTool({ name: "read_document", arguments: { path } }));
}
await client.close();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results, errors }));
